"""The paragraphs and tables that summarise an identification, for one agent or for several subjects."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from polspace.report.formatting import (
    Block,
    Document,
    Table,
    format_count,
    format_notes,
    format_sample_size,
    join_names,
    join_truncated,
)

MAX_LISTED_SETS = 20
MAX_LISTED_ACTIONS = 12


def describe_identification(result: Document) -> Iterator[Block]:
    """Yield the blocks that summarise the document of an `Identification` or a `Probe`."""
    features = result["features"]
    if not result["decisions"]:
        names = join_truncated([feature["name"] for feature in features], 20)
        yield [f"The study has no rounds yet. It will test {names}. `study next` says what to show first."]
        yield from ([note] for note in format_notes(result["notes"]))
        return
    yield [format_headline(result)]
    if result["sets"] is not None:
        yield describe_minimal_sets(result)
    if result.get("rounds"):
        yield build_round_table(result["rounds"])
    yield build_feature_table(result)
    if remarks := list_remarks(result):
        yield remarks
    legend = [f"{format_effect_legend(result)} {format_statistic_legend(result)}"]
    if any(feature["verdict"] == "not_detected" and feature["effect_interval"] for feature in features):
        legend.append('"Not detected" is not "unused": the effect may be as large as its interval allows.')
    yield legend
    yield [*describe_data(result), describe_method(result)]
    if result["notes"]:
        yield format_notes(result["notes"])


def format_headline(result: Document, max_count: int | None = None) -> str:
    """Return the sentence that names the used features: the first `max_count`, or all if it is None."""
    used = result["used"]
    if not used:
        return "No input was shown to be used."
    return f"The agent uses {join_truncated(used, max_count or len(used))}."


def build_feature_table(result: Document) -> Table:
    """Return the table of each feature's verdict, effect and test."""
    interval_title = f"{100 * (1 - result['alpha']):g}% interval"
    statistic_title = "LR" if is_builtin_test(result) else "statistic"
    return Table(
        ("input", "verdict", "effect", interval_title, "p (adjusted)", statistic_title, "dof"),
        [_format_feature_row(feature) for feature in result["features"]],
    )


def _format_feature_row(feature: Document) -> tuple[str, ...]:
    name, verdict = feature["name"], feature["verdict"].replace("_", " ")
    if feature["verdict"] == "not_testable":
        return name, verdict, "", "", "", "", ""
    return (
        name,
        verdict,
        _format_effect(feature["effect"]),
        " to ".join(map(_format_effect, feature["effect_interval"] or ())),
        _format_p_value(feature["p_adjusted"]),
        "" if feature["statistic"] is None else f"{feature['statistic']:,.1f}",
        str(feature["dof"] or ""),
    )


def _format_effect(effect: float | None) -> str:
    return "" if effect is None else f"{effect:.3f}"


def _format_p_value(p_value: float | None) -> str:
    if p_value is None:
        return ""
    if p_value < 1e-4:
        return "<0.0001"
    return f"{p_value:.4f}" if p_value < 0.1 else f"{p_value:.2f}"


def list_remarks(result: Document) -> list[str]:
    """Return one line for each feature that has a reason, or is masked by collinear features."""
    remarks = []
    for feature in result["features"]:
        if feature["reason"]:
            remarks.append(f"{feature['name']}: {feature['reason']}.")
        elif feature["masked_by"]:
            remarks.append(
                f"{feature['name']}: it is nearly collinear with {join_names(feature['masked_by'])}, so its "
                "test has little power."
            )
    return remarks


def describe_minimal_sets(result: Document) -> list[str]:
    """Return the paragraph that lists the minimal sets of the combinatorial rule."""
    sets = result["sets"]
    if not result["complete"]:
        introduction = (
            f"The search stopped early, having found {format_count(len(sets), 'set')} of inputs that explain "
            "the decisions. Others, and smaller ones, may exist."
        )
    elif len(sets) == 1:
        introduction = "One minimal set of inputs explains the decisions:"
    else:
        introduction = f"Each of these {len(sets):,} minimal sets of inputs explains the decisions:"
    lines = [introduction, *(f"  {', '.join(names) or '(no input)'}" for names in sets[:MAX_LISTED_SETS])]
    if len(sets) > MAX_LISTED_SETS:
        lines.append(f"  and {len(sets) - MAX_LISTED_SETS:,} more, which the JSON field sets lists")
    return lines


def list_revealed_features(rounds: Sequence[Document]) -> list[list[str]]:
    """Return, for each round, the features that are used after that round and after no earlier one."""
    revealed, known_names = [], set[str]()
    for record in rounds:
        revealed.append([name for name in record["used"] if name not in known_names])
        known_names.update(record["used"])
    return revealed


def build_round_table(rounds: Sequence[Document]) -> Table:
    """Return the table of each round's episode count and the features that the round revealed."""
    rows = [
        (str(index + 1), f"{rounds[index]['episodes']:,}", join_truncated(names, 6) or "-")
        for index, names in enumerate(list_revealed_features(rounds))
    ]
    return Table(("round", "episodes", "revealed"), rows)


def is_builtin_test(result: Document) -> bool:
    """Return whether the result comes from one of polspace's own tests."""
    return result["test"] in ("robust", "wilks")


def format_statistic_legend(result: Document) -> str:
    """Return the sentence that explains the statistic's column in the table of features."""
    if is_builtin_test(result):
        return "LR: the likelihood-ratio statistic."
    return "Statistic: as the test defines it."


def format_effect_legend(result: Document) -> str:
    """Return the sentence that defines the effect, whose unit depends on the action's type."""
    if not is_builtin_test(result):
        return "Effect: as the test defines it, if it estimates one."
    policy = result["policy"] if result["actions"] else "gaussian"
    # A network's document names no family, but the weights of a discrete action belong to its labels.
    labels = {None, *result["actions"]}
    if policy == "neural" and all(weight["action"] in labels for weight in result["weights"]):
        policy = "softmax"
    definition = {
        "softmax": "the change in choice probability",
        "gaussian": "the change in the action, in its own standard deviations,",
    }.get(policy, "the change in choice probability, or in standard deviations of the action,")
    return f"Effect: {definition} when the input changes by one standard deviation."


def describe_data(result: Document) -> Iterator[str]:
    """Yield sentences on the sample size, the action counts and the dropped rows."""
    yield f"Data: {format_sample_size(result['decisions'], result['episodes'])}."
    if actions := [f"{label} ({count:,})" for label, count in result["actions"].items()]:
        yield f"Actions taken: {join_truncated(actions, MAX_LISTED_ACTIONS)}."
    if result["dropped"]:
        yield _describe_dropped_rows(result["dropped"], result["dropped_by"])


def _describe_dropped_rows(row_count: int, counts_by_column: Mapping[str, int]) -> str:
    columns = join_names([f"{name} ({count:,})" for name, count in counts_by_column.items()])
    return f"Left out: {format_count(row_count, 'row')} with no value for {columns}."


def describe_method(result: Document) -> str:
    """Return sentences on the model, the test, the controlled error rate and its assumptions."""
    level = f"{100 * result['alpha']:g}%"
    guarantee = {
        "holm": (
            f'The family-wise error rate, the probability of any false "used", is held to {level} (Holm).'
        ),
        "fdr": (
            f'The false discovery rate, the expected fraction of "used" that are false, is held to {level} '
            "(Benjamini-Hochberg)."
        ),
        "none": f'Each unused input has a {level} probability of a false "used" (no correction).',
    }[result["correction"]]
    if "rounds" in result:
        guarantee += " That is for the whole study, wherever it stops."
    if not is_builtin_test(result):
        return f"Test: {result['test']}. {guarantee} That holds only if the test's p-values are valid."
    is_neural = result["policy"] == "neural"
    test = "cluster-robust score test" if is_neural else "cluster-robust likelihood-ratio test"
    if result["test"] == "wilks":
        test = "plain likelihood-ratio test (Wilks)"
        if is_neural:
            guarantee += " For a network that does not hold, so do not rely on these verdicts."
        else:
            guarantee += (
                " That holds only if the model is correctly specified and the decisions are independent."
            )
    policy = "Neural" if is_neural else f"Linear {result['policy'].replace('gaussian', 'Gaussian')}"
    return f"{policy} policy, {test}. {guarantee}"


def describe_subjects(document: Document) -> Iterator[Block]:
    """Yield the blocks that summarise the document of an `Identifications`."""
    results = document["results"]
    yield [format_subjects_headline(document)]
    yield build_verdict_count_table(document)
    yield Table(
        (document["by"], "decisions", "uses"),
        [format_subject_row(name, result) for name, result in results.items()],
    )
    yield [format_effect_legend(next(iter(results.values()))), *list_subject_methods(document)]
    if notes := list_subject_notes(document):
        yield notes


def format_subjects_headline(document: Document) -> str:
    """Return the sentence that names the features that are used in significantly many subjects."""
    summary = document["summary"]
    subjects = format_count(summary["subjects"], "subject")
    if summary["used"]:
        return f"At least some of the {subjects} use {join_names(summary['used'])}."
    return f"No input is used in more of the {subjects} than false positives explain."


def build_verdict_count_table(document: Document) -> Table:
    """Return the table of how many subjects got each verdict for each feature."""
    return Table(
        ("input", "used", "not detected", "not testable", "median effect", "p (nobody uses it)"),
        [
            (
                feature["name"],
                *(str(feature[verdict]) for verdict in ("used", "not_detected", "not_testable")),
                _format_effect(feature["median_effect"]),
                _format_p_value(feature["p_adjusted"]),
            )
            for feature in document["summary"]["features"]
        ],
    )


def format_subject_row(name: str, result: Document) -> tuple[str, str, str]:
    """Return the cells for a subject's name, decision count and used features."""
    return name, f"{result['decisions']:,}", ", ".join(result["used"]) or "-"


def list_subject_methods(document: Document) -> list[str]:
    """Return one line for each distinct method, with the subjects that were analysed by that method."""
    subjects_by_method: dict[str, list[str]] = {}
    for name, result in document["results"].items():
        subjects_by_method.setdefault(describe_method(result), []).append(name)
    return [
        f"For {join_names(names) if len(subjects_by_method) > 1 else 'each subject'}: {method}"
        for method, names in subjects_by_method.items()
    ]


def list_subject_notes(document: Document) -> list[str]:
    """Return lines on the skipped subjects, the dropped rows and each distinct note."""
    results = document["results"]
    lines = [f"Skipped {name}: {reason}" for name, reason in document["summary"]["skipped"].items()]
    if dropped_count := sum(result["dropped"] for result in results.values()):
        counts_by_column = sum((Counter(result["dropped_by"]) for result in results.values()), Counter[str]())
        lines.append(_describe_dropped_rows(dropped_count, counts_by_column))
    subjects_by_note: dict[str, list[str]] = {}
    for name, result in results.items():
        for note in result["notes"]:
            subjects_by_note.setdefault(note, []).append(name)
    for note, names in subjects_by_note.items():
        lines.append(
            f"Note: {note}" if len(names) == len(results) else f"Note on {join_names(names)}: {note}"
        )
    return lines
