"""Labels, and the keys that reach items by name."""

import pytest

from feint.base.errors import InputError
from feint.base.yaml_text import parse_yaml
from feint.suite.schema.files import build_suite, read_suite, suite_text

BASE = {"name": "x", "victims": {"v": "card"}, "threats": {"norm": "l2", "eps": 1}}


def test_a_label_survives_the_resolved_suite_and_is_no_part_of_a_key(tmp_path):
    suite = build_suite(BASE | {"attacks": [{"label": "Mine", "pgd": None}, "fgsm"]}, {}, tmp_path)
    again = build_suite(parse_yaml(suite_text(suite)), {}, tmp_path)
    plain = build_suite(BASE | {"attacks": "pgd"}, {}, tmp_path)
    assert [named.label for named in again.attacks] == ["Mine", "fgsm"]
    assert again.attacks[0].identity() == plain.attacks[0].identity()
    with pytest.raises(InputError, match="two have the label 'fgsm'"):
        build_suite(BASE | {"attacks": [{"label": "fgsm", "pgd": None}, "fgsm"]}, {}, tmp_path)


def test_a_name_reaches_every_item_that_has_it(tmp_path):
    attacks = ["pgd", "mad", {"label": "CE", "pgd": {"loss": "cross_entropy"}}]
    suite = build_suite(BASE | {"attacks": attacks}, {"attacks.pgd.steps": 3}, tmp_path)
    assert [named.attack.steps for named in suite.attacks] == [3, 10, 3]


def test_a_suites_own_preset_comes_after_an_included_one(tmp_path):
    (tmp_path / "part.yaml").write_text("presets: {small: {episodes: 2, seed: 7}}")
    (tmp_path / "x.yaml").write_text(f"{BASE | {'include': 'part.yaml', 'presets': {'small': {'episodes': 3}}}}")
    suite = read_suite(tmp_path / "x.yaml", {}, "small")
    assert (suite.episodes, suite.seed) == (3, 7)


def test_a_name_is_the_same_however_its_accents_were_saved(tmp_path):
    assert build_suite(BASE | {"name": "e\u0301"}, {}, tmp_path).name == "\u00e9"


@pytest.mark.parametrize(
    ("text", "cause"), [("a: 1\nb:\xa02\nc: 3", "no-break space"), ("```yaml\na: 1\n```", "code fence")]
)
def test_text_copied_from_a_page_gets_its_cause_named(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_yaml(text.encode())
