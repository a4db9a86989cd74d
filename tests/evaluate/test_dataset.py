import pytest

from im2cube import Error
from im2cube.evaluate.dataset import Classes, Dataset
from im2cube.inputs.labels import Label, labels_for

IMAGENET = Classes(1000, labels_for(1000))


def listed(source):
    return [(example.file, example.label) for example in Dataset(source, IMAGENET)]


@pytest.mark.parametrize(
    "text",
    ["934", "0934", "934.0", "n07697537", "n07697537-hotdog", "Hot_Dog", "red-hot"],
)
def test_a_class_is_an_index_a_wordnet_id_or_a_name(text):
    assert IMAGENET.find(text, "here") == 934


def test_ids_and_names_follow_a_background_class():
    assert Classes(1001, labels_for(1001)).find("n07697537", "here") == 935


def test_the_users_own_names_come_before_indices():
    classes = Classes(4, [Label(name) for name in ("1", "a", "A", "café")])
    found = [classes.find(text, "here") for text in ("1", "a", "A", "cafe\u0301")]
    assert found == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [("1000", "0 to 999"), ("expresso", "is it 'espresso'"), ("crane", r"\[134, 517\]")],
)
def test_an_unknown_or_ambiguous_class_is_refused(text, message):
    with pytest.raises(Error, match=f"here: .*{message}"):
        IMAGENET.find(text, "here")


def test_folders_as_systems_leave_them(tmp_path):
    images = ["espresso/B.JPEG", "espresso/more/a.heic", "n01818515/咖啡.png"]
    clutter = ["espresso/._B.JPEG", "espresso/Thumbs.db", "__MACOSX/a.jpg", "notes/a.txt", "a.md"]
    for file in images + clutter:
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    (tmp_path / "espresso/more/up").symlink_to("..")
    assert listed(tmp_path) == list(zip(images, (967, 967, 88), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "cups/a 1.jpg 967\nb, v1.2.PNG 934\n",
        "\ufeffcups\\a 1.jpg\tespresso \r\n\r\nb, v1.2.PNG\thot dog\r\n\r\n",
        'file,label\ncups/a 1.jpg,967\n"b, v1.2.PNG","n07697537"\n,\n',
        "Validation set;;\nfile;label;\ncups/a 1.jpg;967;\n# a note\nb, v1.2.PNG; 934;\n",
        ',file,label\n0,cups/a 1.jpg,967\n1,"b, v1.2.PNG",934\n',
        '"","file","label"\n"1","cups/a 1.jpg",967\n"2","b, v1.2.PNG",934\n',
        'class,file\n967,cups/a 1.jpg\n934,"b, v1.2.PNG"\n',
        'id;File;note;Label\r\n7;cups/a 1.jpg;"two\r\nlines";967\r\n8;b, v1.2.PNG;;934;\r\n;;',
        "\tfilename\tlabel\tsplit\n0\tcups/a 1.jpg\t967\tval\n1\tb, v1.2.PNG\t934\n",
        'label  file\n967  "cups/a 1.jpg"\n934  "b, v1.2.PNG" \n',
    ],
)
def test_list_files_as_people_save_them(tmp_path, text):
    (tmp_path / "list.txt").write_bytes(text.encode())
    assert listed(tmp_path / "list.txt") == [("cups/a 1.jpg", 967), ("b, v1.2.PNG", 934)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg\nb.jpg 1", "line 1: expected an image and then its class"),
        ("a.jpg 1\nb 1", "line 2: expected an image"),
        ("a.jpg 1\nb.jpg -1", "line 2: expected a class"),
        ("label,file\n1,a.jpg\n2,b, c.jpg", "line 3: expected the header's 2 columns"),
        ("file,split,label\na.jpg,val", "line 2: expected the header's 3 columns"),
        ("file,label", "no labelled images"),
    ],
)
def test_a_wrong_line_is_named(tmp_path, text, message):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(Error, match=message):
        listed(tmp_path / "list.txt")
