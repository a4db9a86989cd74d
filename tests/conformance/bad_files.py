"""Model files that must be refused, and the words that each refusal needs."""

import onnx
from onnx import external_data_helper

from tests.models import Net

BAD_FILES = {}  # the function that writes each, and its groups of words: one of each must appear
MISSING = ("missing", "not found", "does not exist", "no such file")


def bad_file(*groups):
    """Register `make(folder)`, which returns a ModelProto or the bytes of the file."""

    def register(make):
        def save(folder):
            folder.mkdir()
            made = make(folder)
            path = folder / "m.onnx"
            path.write_bytes(made if isinstance(made, bytes) else made.SerializeToString())
            return path

        BAD_FILES[make.__name__] = save, [[g] if isinstance(g, str) else g for g in groups]
        return make

    return register


def stem(shape=(1, 4, 8, 8), **attributes):
    net = Net()
    net.conv(net.input((1,), "image", declared=shape), 4, 6, 3, name="stem", **attributes)
    return net


def with_external_weight(location):
    """The model, and the bytes that belong at `location`."""
    model = stem().model()
    weight = model.graph.initializer[0]
    values = weight.raw_data
    external_data_helper.set_external_data(weight, location, 0, len(values))
    weight.ClearField("raw_data")
    return model, values


@bad_file(("truncated", "incomplete", "corrupt", "cut short"))
def truncated(folder):
    return stem().model().SerializeToString()[:600]


@bad_file(("empty", "0 bytes"))
def no_bytes(folder):
    return b""


@bad_file("LFS")
def pointer(folder):
    return b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 1015\n" % (b"5" * 64)


@bad_file("absent.bin", MISSING)
def lost_external_data(folder):
    return with_external_weight("absent.bin")[0]


@bad_file("sibling.bin", ("outside", "leaves", "escapes"))
def external_data_in_the_parent(folder):
    """The data are valid, so only a check of the path can refuse them."""
    model, values = with_external_weight("../sibling.bin")
    (folder.parent / "sibling.bin").write_bytes(values)
    return model


@bad_file("stem", "channel")
def wrong_depth(folder):
    return stem((1, 5, 8, 8)).model()


@bad_file("stem", "stride")
def zero_step(folder):
    return stem(strides=[0, 1]).model()


@bad_file(("cycle", "cyclic", "circular"), ("merge", "stem"))
def loop(folder):
    net = Net()
    merged = net.Add(net.input((1, 4, 8, 8)), "conv2_out", name="merge")
    net.conv(merged, 4, 4, name="stem")
    return net.model()


@bad_file("FancyNorm", "com.example")
def foreign_operator(folder):
    net = stem()
    net.FancyNorm(net.nodes[-1].output[0], domain="com.example")
    model = net.model()
    model.opset_import.append(onnx.helper.make_opsetid("com.example", 1))
    return model


@bad_file(("image", "stem", "1000000"), ("memory", "too large", "terabyte", " TB", "TiB"))
def huge_input(folder):
    return stem((1, 4, 1_000_000, 1_000_000)).model()
