import pytest

from im2cube import Error
from im2cube.inputs.labels import labels_for


def test_imagenet_labels_fit_with_or_without_a_background():
    assert labels_for(1000)[967].name == labels_for(1001)[968].name == "espresso"
    assert labels_for(1000)[934].aliases[0] == "n07697537"
    assert labels_for(999) is labels_for(1002) is None


@pytest.mark.parametrize(
    "text",
    [
        "猫\nhot dog\n7 up",
        "\ufeff猫\r\nhot dog \r\n7 up\r\n\r\n\r\n",
        "猫\rhot dog\r7 up\r",
        "0 猫\n1 hot dog\n2 7 up\n",
        "2:7 up\n0:猫\n1:hot dog\n",
        "n00000001 猫, cat\nn00000002\thot dog\nn00000003 7 up\n",
        '"猫",\n"hot dog",\n"7 up",\n,\n',
        '"2","7 up"\n"0","猫"\n"1","hot dog"\n',
        "Classes;;\nindex;name;\n0;猫;\n;;\n1;hot dog;\n2;7 up;\n",
        "7 up,2\n猫,0\nhot dog,1\n",
        "hot dog 1\n7 up 2\n猫 0\n",
        "猫, 0\nhot dog, 1\n7 up, 2\n",
        "名称;编号\n7 up;3\n猫;1\nhot dog;2\n",
        "0,猫,animal\n1,hot dog\n2,7 up,drink\n",
        "猫\t120\nhot dog\t7\n7 up\t33\n",
        "猫,animal\nhot dog,food\n7 up,drink\n",
        "Classes\ngroup,name\nanimal,猫\nfood,hot dog\ndrink,7 up\n",
        ",mid,display_name,index\n0,/m/1,7 up,2\n1,/m/2,猫,0\n2,/m/3,hot dog,1\n",
        "1,n00000002,hot dog\n0,n00000001,猫\n2,n00000003,7 up\n",
        "0.0,猫\n1.0,hot dog\n2.0,7 up\n",
        'n00000001,"猫, cat"\n"n00000002";"hot dog"\n"n00000003 7 up"\n',
    ],
)
def test_label_files_as_people_save_them(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    names = [label.name for label in labels_for(3, tmp_path / "labels.txt")]
    assert names == ["猫", "hot dog", "7 up"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\nb\n", "3 classes.*2 lines"),
        (b"a,2\nb,0\nc,0\n", "order of the classes"),
        (b"0,a,2\n1,b,0\n2,c,1\n", "order of the classes"),
        (b"a\n\nb\n", "line 2.*blank"),
        ("猫\nb\nc".encode("gbk") + b"\xff", "UTF-8"),
        ("a\nb\nc".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_a_label_file_that_would_misname_classes_is_refused(tmp_path, content, message):
    (tmp_path / "labels.txt").write_bytes(content)
    with pytest.raises(Error, match=message):
        labels_for(3, tmp_path / "labels.txt")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('0,"a, b"\n1,"12"" disc"', ["a, b", '12" disc']),
        ("none\n0 stars", ["none", "0 stars"]),
        ("class 0\nclass 1", ["class 0", "class 1"]),
        ("a, b\nc, d", ["a, b", "c, d"]),
    ],
)
def test_commas_quotes_and_numbers_in_a_name_are_kept(tmp_path, text, names):
    (tmp_path / "labels.csv").write_text(text)
    assert [label.name for label in labels_for(2, tmp_path / "labels.csv")] == names
