"""Input declarations, and a plugin that adds an input in one file."""

import numpy as np
import pandas as pd
import pytest

from builders import LABELS, make_context
from stance_sweep import UserError, fit, load_model, predict, sweep
from stance_sweep.features.inputs.registry import INPUTS
from stance_sweep.models.families import get_family
from stance_sweep.search.space_files import load_space
from stance_sweep.training.declarations import Declarations
from stance_sweep.training.evaluator import Evaluator

PLUGIN = """
from stance_sweep.extend import INPUTS, Hyperparameter, VectorInput


class Capitals(VectorInput):
    name = "capitals"
    hyperparameters = {"capitals_limit": Hyperparameter(20, low=1, high=100)}
    description = "the number of capital letters, up to {capitals_limit} (Doe 2020)"
    references = {"Doe 2020": "Shouting as a Signal of Stance"}

    def fit(self, features, capitals_limit):
        counts = count_capitals(features.training.table, capitals_limit)
        return {"mean": counts.mean(), "scale": counts.std() + 1e-6}

    def transform(self, features, state, capitals_limit):
        return (count_capitals(features.posts, capitals_limit) - state["mean"]) / state["scale"]


def count_capitals(posts, limit):
    return posts["text"].str.count("[A-Z]").clip(upper=limit).to_numpy()


INPUTS.register(Capitals())
"""


def make_posts(post_count, seed=0):
    """Return synthetic posts whose label only their capital letters reveal."""
    rng = np.random.default_rng(seed)
    label_indices = np.arange(post_count) % 2
    texts = [" ".join(f"word{n}" for n in rng.integers(40, size=6)) for _ in label_indices]
    texts = [
        text.upper() if index else text for text, index in zip(texts, label_indices, strict=True)
    ]
    return pd.DataFrame({"text": texts, "label": np.array(LABELS)[label_indices]})


def write_space(directory, entries, plugin=PLUGIN):
    (directory / "plugin.py").write_text(plugin)
    path = directory / "space.toml"
    path.write_text(f'plugins = ["plugin.py"]\n[space]\n{entries}')
    return path


@pytest.mark.slow
@pytest.mark.parametrize("head", ["mlp", "linear", "kernel"])
def test_plugin_input_is_swept_ablated_described_and_saved(head, workspace, tmp_path):
    space = write_space(
        tmp_path,
        f'head = "{head}"\nuse_unigram = true\ncapitals = [0, 1]\ncapitals_limit = 12\n'
        "frequency_pca = 5\nepochs = 3\nlearning_rate = 0.01",
    )
    posts = make_posts(120)
    study = sweep(posts, space, 2, workspace=workspace)
    best, worst = study.top()
    assert best.trial.config["capitals"] == 1
    assert "capitals_limit" not in worst.trial.config.params
    assert best.confirmed.score > 0.9 > 0.7 > worst.score

    _, ablations = study.ablate()
    ablation_deltas = {ablation.without: ablation.worth for ablation in ablations}
    assert ablation_deltas["capitals"] > 0.25 > ablation_deltas["blocks"]

    fit(posts, study).save(tmp_path / "model")
    (tmp_path / "plugin.py").unlink()
    methods = study.methods()
    assert "the number of capital letters, up to 12 (Doe 2020)" in methods.paragraph
    assert "Doe 2020. Shouting as a Signal of Stance." in methods.works

    # All of one class: statistics fitted on these posts instead of restored would give zeros.
    new_posts = make_posts(40, seed=1)[1::2]
    predictions = predict(load_model(tmp_path / "model", trust_code=True), new_posts["text"])
    assert list(predictions["label"]) == list(new_posts["label"])
    assert "capitals" not in INPUTS


@pytest.mark.slow
def test_plugin_fallback_labels_posts_without_the_input(workspace, tmp_path):
    plugin = PLUGIN.replace("import INPUTS,", "import INPUTS, Fallback,").replace(
        '    name = "capitals"\n',
        '    name = "capitals"\n    fallback = Fallback.from_posts("uncased", "letter case", '
        'lambda posts: ~posts["text"].str.contains("[A-Za-z]"))\n',
    )
    entries = 'head = "linear"\nuse_unigram = true\ncapitals = {}'
    probabilities = []
    for weight in (1, 0):
        space = write_space(tmp_path, entries.format(weight), plugin)
        directory = tmp_path / f"model-{weight}"
        fit(make_posts(60), space, workspace, calibrate=False).save(directory)
        model = load_model(directory, trust_code=True)
        probabilities.append(model.predict_proba(["12345", "WORD1 WORD2"]))
    with_input, without_input = probabilities
    np.testing.assert_allclose(with_input[0], without_input[0])
    assert np.abs(with_input[1] - without_input[1]).max() > 0.1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("accounts", "already registered"),
        ("use_capitals", "marks a block"),
        ("dropout", "'dropout' is declared twice"),
        ("seed", "'seed' is declared twice"),
    ],
)
def test_register_rejects_name_in_use(name, message, tmp_path):
    plugin = PLUGIN.replace('name = "capitals"', f'name = "{name}"')
    with pytest.raises(UserError, match=message):
        load_space(write_space(tmp_path, "", plugin))


@pytest.mark.parametrize(
    ("suffix", "message"), [("[1:]", r"returned shape \(\d+, 1\)"), (' * float("nan")', "NaN")]
)
def test_vector_input_rejects_invalid_output(suffix, message, small_corpus):
    plugin = PLUGIN.replace("posts, capitals_limit)", f"posts, capitals_limit){suffix}")
    declarations = Declarations(plugins={"plugin.py": plugin})
    evaluator = Evaluator(make_context(small_corpus, None, declarations))
    with pytest.raises(UserError, match=f"'capitals'.*{message}"):
        evaluator.evaluate_config(declarations.build_config({"head": "linear", "capitals": 1.0}))


def test_plugin_input_applies_only_to_supporting_families():
    declarations = Declarations(plugins={"plugin.py": PLUGIN})
    for head, expected in [("linear", ["capitals"]), ("finetune", [])]:
        config = declarations.build_config({"head": head, "capitals": 1.0})
        dependencies = get_family(config, declarations.components).get_dependencies(config)
        assert ("capitals" in config.params) == bool(expected)
        assert [str(dependency) for dependency in dependencies] == expected


def test_hyperparameter_order_keeps_seeded_draws():
    """Stored studies resume with the same draws only while this order holds."""
    names = [name for name in Declarations().hyperparameters if not name.startswith("use_")]
    assert " ".join(names) == (
        "head graph second_graph graph_edges node2vec_p node2vec_q graph_weight accounts "
        "account_axes neighbour_labels edgeless_text other_posts other_posts_axes post_count "
        "post_date sentence sentence_weight pair pair_weight hypothesis by_target embedding "
        "similarity similarity_source similarity_pca encoder max_tokens frequency_pca "
        "frequency_encoder weighting epochs patience batch_size learning_rate weight_decay hidden "
        "dropout l2 text_weight gamma author_noise backbone tuned_layers tuning_rate tuning_epochs "
        "clean split split_seed seed"
    )


def test_describe_plugin_inputs_includes_blocks_but_not_built_in_inputs():
    plugin = (
        "from stance_sweep.extend import BLOCKS, NumberBlock\n"
        'BLOCKS["width"] = NumberBlock(len, description="the width")'
    )
    descriptions = Declarations(plugins={"plugin.py": plugin}).describe_plugin_inputs()
    assert descriptions == {"use_width": {"description": "the width", "references": {}}}
