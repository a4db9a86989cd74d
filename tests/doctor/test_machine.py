from tests.cli.support import cli


def test_without_cann_doctor_says_how_to_get_it(no_cann):
    result = cli("doctor")
    assert result.status == 0
    assert "set_env.sh" in result.out and "npu cannot run here" in result.out
    report = cli("doctor", "--json", "-").json
    missing = [name for name, finding in report["machine"].items() if not finding["ok"]]
    assert missing == ["toolkit", "bisheng", "acl", "cards"]
    assert not report["npu"]


def test_with_a_card_doctor_names_everything(acl, cann):
    acl.soc, acl.cards = "Ascend910B3", 8
    report = cli("doctor", "--json", "-").json
    assert report["npu"]
    assert report["machine"]["toolkit"]["detail"] == f"CANN 9.0.0 at {cann}"
    assert report["machine"]["cards"]["detail"] == "8 × Ascend910B3, 20 Cube and 40 Vector cores"


def test_a_toolkit_without_a_card_is_told_apart(acl):
    acl.cards = 0
    machine = cli("doctor", "--json", "-").json["machine"]
    assert machine["bisheng"]["ok"] and machine["acl"]["ok"]
    assert "npu-smi" in machine["cards"]["detail"]


def test_a_server_without_a_compiler_can_run_compiled_folders(acl, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: None)
    assert "npu runs only folders" in cli("doctor").out
