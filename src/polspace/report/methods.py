"""The report's methods paragraph, written for inclusion in a paper."""

from collections.abc import Sequence
from importlib import metadata

from polspace.report.formatting import Document, format_count, format_sample_size, join_names, join_truncated
from polspace.report.summaries import is_builtin_test

CITATION = "Metelli, Manneschi and Restelli, Machine Learning 111, 2022"

_MODEL_DESCRIPTIONS = {
    "softmax": "a linear softmax (multinomial logit) model",
    "gaussian": "a linear Gaussian model",
    "softmax+gaussian": "linear softmax and Gaussian models for its discrete and continuous components",
    "neural": "small neural networks of tanh units",
}
_CORRECTION_TEMPLATES = {
    "holm": "The family-wise error rate over the inputs was controlled at {alpha:g} by Holm's method.",
    "fdr": "The false discovery rate was controlled at {alpha:g} by Benjamini and Hochberg's method.",
    "none": "Each input was tested at the level {alpha:g}, with no correction for multiple testing.",
}


def format_identification_methods(result: Document) -> str:
    """Return the methods paragraph for the document of an `Identification` or a `Probe`."""
    sentences = [_describe_data("the agent", [result]), *_describe_analysis([result])]
    if rounds := result.get("rounds"):
        sentences.append(
            f"The decisions came from {format_count(len(rounds), 'round')}, each fitted and tested "
            "separately. An input's p-values were pooled by their truncated product (Zaykin et al., 2002) "
            "and calibrated for all the planned rounds, so that the error rate holds for the whole study "
            "under optional stopping."
        )
    sentences.append(f"We found evidence for {join_names(result['used']) or 'no input'}.")
    return " ".join(sentences)


def format_subjects_methods(document: Document) -> str:
    """Return the methods paragraph for the document of an `Identifications`."""
    results = list(document["results"].values())
    sentences = [
        _describe_data(f"each of {format_count(len(results), 'subject')}", results),
        "Each subject was analysed separately.",
        *_describe_analysis(results),
        "A binomial test then assessed whether an input was detected in more subjects than that error rate "
        "explains.",
        f"That held for {join_names(document['summary']['used']) or 'no input'}.",
    ]
    return " ".join(sentences)


def _describe_data(agent_phrase: str, results: Sequence[Document]) -> str:
    decision_count, episode_count, dropped_count = (
        sum(result[key] for result in results) for key in ("decisions", "episodes", "dropped")
    )
    names = list(dict.fromkeys(feature["name"] for result in results for feature in result["features"]))
    sample_size = format_sample_size(decision_count, episode_count)
    if dropped_count:
        sample_size += f", after excluding {format_count(dropped_count, 'row')} with a missing value"
    return (
        f"We tested which inputs {agent_phrase} used by policy space identification ({CITATION}), with "
        f"polspace {metadata.version('polspace')}. The data were {sample_size}, and the candidates were "
        f"{join_truncated(names, 20)}."
    )


def _describe_analysis(results: Sequence[Document]) -> list[str]:
    """Return sentences on the model, test, rule and correction. All `results` have the same settings."""
    settings = results[0]
    sentences = [_describe_model(results), *_describe_test(results)]
    if settings["sets"] is not None:
        search = "branch and bound"
        if not all(result["complete"] for result in results):
            search += ", which stopped at its limit on the number of fits"
        sentences.append(f"The minimal sets of inputs that explain the decisions were sought by {search}.")
    return [*sentences, _CORRECTION_TEMPLATES[settings["correction"]].format(alpha=settings["alpha"])]


def _describe_model(results: Sequence[Document]) -> str:
    if not is_builtin_test(results[0]):
        return "The model of the action was that of the test."
    descriptions = [
        _MODEL_DESCRIPTIONS.get(policy, f"a linear model of the {policy} family")
        for policy in dict.fromkeys(result["policy"] for result in results)
    ]
    return f"The policy was estimated with {' or '.join(descriptions)}."


def _describe_test(results: Sequence[Document]) -> list[str]:
    test, policies = results[0]["test"], {result["policy"] for result in results}
    if not is_builtin_test(results[0]):
        return [f"Each input was tested by {test}, a test that the user supplied."]
    sentences = []
    if test == "wilks":
        sentences.append(
            "Each input was tested by the likelihood ratio of the models with and without it, against χ² "
            "(Wilks), which assumes a correctly specified model and independent decisions."
        )
        if "neural" in policies:
            sentences.append("That reference distribution does not hold for networks.")
        return sentences
    if policies != {"neural"}:
        sentences.append(
            "Each input was tested by the likelihood ratio of the linear models with and without it, scaled "
            "by a cluster-robust (jackknife) variance over episodes and contiguous blocks of the log. A "
            "significant input also had to remain so after adjustment for nuisance terms: nonlinear terms "
            "in the other inputs, and the agent's history."
        )
    if "neural" in policies:
        sentences.append(
            "Under a network, a cluster-robust score test assessed whether an input, residualised on the "
            "other inputs, predicts the residuals of a network fitted without it, with the agent's history "
            "as nuisance terms."
        )
    return sentences
