import numpy as np
import pytest

import jaxmdp as jm
from jaxmdp.formats.cassandra_grammar import parse

TOP = "discount: 0.5\nstates: a b c\nactions: L R\n"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "m.mdp").write_text(text)
        return jm.load(tmp_path / "m.mdp")

    return load


def random_entries(rng, letter, array, names, start):
    """Random entries, applied to the full `array` in turn as they are written."""
    for _ in range(12):
        slots = [rng.integers(-1, size) for size in array.shape[: rng.integers(1, array.ndim + 1)]]
        words = ["*" if i < 0 else rng.choice([str(i), own[i]]) for i, own in zip(slots, names, strict=False)]
        rest = array.shape[len(slots) :]
        values = rng.integers(0, 3, rest) / 2
        forms = {"\n".join(map(str, np.ravel(values))): values}
        if letter != "R" and rest:
            forms["uniform"] = 1 / rest[-1]
        if letter == "T" and rest:
            forms |= {"identity": np.eye(3)} if len(rest) == 2 else {"reset": start}
        form = list(forms)[rng.integers(len(forms))]
        array[tuple(slice(None) if i < 0 else i for i in slots)] = forms[form]
        yield f"{letter}:{rng.choice([':', ' : ', ': ']).join(words)} {form} # comment: 1\n"


@pytest.mark.parametrize("seed", range(20))
def test_the_last_entry_wins_as_in_a_full_array(seed):
    rng, start = np.random.default_rng(seed), [0.25, 0, 0.75]
    arrays = {"T": np.zeros((2, 3, 3)), "O": np.zeros((2, 3, 4)), "R": np.zeros((2, 3, 3, 4))}
    names = {"T": ["LR", "abc", "abc"], "O": ["LR", "abc", "cbaT"], "R": ["LR", "abc", "abc", "cbaT"]}
    text = "start: 0.25 0 0.75 observations: c b a T " + TOP
    text += "".join(x for key in arrays for x in random_entries(rng, key, arrays[key], names[key], start))
    file = parse(text)
    for rules, array in zip((file.transitions, file.emissions, file.rewards), arrays.values(), strict=True):
        everywhere = tuple(np.indices(array.shape).reshape(array.ndim, -1))
        np.testing.assert_array_equal(rules.at(everywhere)[0], array.ravel())
        index, values, _ = rules.nonzeros()
        np.testing.assert_array_equal(index, array.nonzero())
        np.testing.assert_array_equal(values, array[index])


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("", [2, 2, 2]),
        ("start: uniform", [2, 2, 2]),
        ("start: b", [0, 6, 0]),
        ("start: 2", [0, 0, 6]),
        ("start:\n0.5 0.5 0", [3, 3, 0]),
        ("start include: a 2", [3, 0, 3]),
        ("start exclude : a", [0, 3, 3]),
    ],
)
def test_the_start(load, start, expected):
    np.testing.assert_allclose(load(f"{TOP}{start}\nT: * identity").initial * 6, expected)


def test_costs_keep_their_sign(load):
    mdp = load(f"values: cost\n{TOP}T: * uniform\nR: R : b 3 6 9")
    assert (mdp.sense, mdp.reward.tolist()) == ("min", [[0, 0], [0, 6], [0, 0]])


def test_wildcards_are_never_expanded(load):
    mdp = load("discount: 0.5 states: 100000 actions: 2 T:*:*:* 0 T:* identity R:*:*:* 3 R:1:*:7 4")
    assert (mdp.reward.sum(), mdp.transitions.width) == (600001, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "the file is empty"),
        (TOP + "observations: 2\nT: * identity", "action 'L', next state 'a': .*no O gives any"),
        (TOP + "observations: 2 T: * identity\nO: * uniform\nO: R : b : 0 0.6", "line 6: .*'b'.*sum to 1.1"),
        (TOP.replace("discount", "discuont"), "line 1: .*'discount:'"),
        (TOP + "states: 2", "line 4: 'states:' is given twice"),
        (TOP.replace("0.5", "1.5"), "line 1: the discount is 1.5"),
        (TOP.replace("b", "a"), "line 2: 'a' is listed twice"),
        (TOP + "values: profit", "line 4: values must be"),
        (TOP + "start: 0.5 0.6 0", "line 4: the start sums to 1.1"),
        (TOP + "start: 0.5 0.5", "line 4: the start has 2 entries"),
        ("states: 2\nT: * identity", "line 2: 'actions:' must come before"),
        (TOP + "T: * identity\nvalues: cost", "line 5: 'values:' must come before"),
        (TOP + "T: * identity\nO: * uniform", "line 5: 'O:' needs"),
        (TOP + "T: L : aa : a 1", "line 4: 'aa' is not one of the states; did you mean 'a'"),
        (TOP + "T: 2 identity", "line 4: '2' is not one of the actions"),
        (TOP + "T: L :", "line 4: the end of the file is not one"),
        (TOP + "T: L : a\n1 0\nT: R identity", "line 6: expected 3 numbers from line 5 on, but found 'T'"),
        (TOP + "T: L : a\n1 0 0 0", "line 5: '0' is one number too many"),
        (TOP + "T: L : a : a -1", "line 4: the probability -1"),
        (TOP + "R: L : a : a : * 1", "line 4: R has at most the slots"),
        (TOP + "R: L : a : a 1,5", "line 4: expected a number, but found '1,5'"),
        (TOP + "T: * identity\nT: R : b : c 0.1", "line 5: state 'b', action 'R': .*sum to 1.1"),
        (TOP + "T: L identity", "state 'a', action 'R': .*no T gives any"),
        ("states: 1000000000 actions: 2", "line 1: 1000000000 states is outside the limits"),
        ("states: 1000000 actions: 1000000", "past the limit"),
        ("states: 1000000 actions: 1\nT: * uniform", "line 2: .*entries, past the limit"),
        (f'{TOP}T: * identity\n# jaxmdp: {{"terminal": [3]}}', "line 5: this comment"),
    ],
)
def test_a_bad_file_gets_the_line_and_the_cause(load, text, message):
    with pytest.raises(jm.ModelError, match=message):
        load(text)
