"""The text of each note code."""

from polspace.inference.codes import Note, NoteCode
from polspace.report.formatting import join_truncated

MAX_LISTED_FEATURES = 4

_SAMPLE = "a sample of {sample_row_count:,} of the {row_count:,} decisions"
_TEMPLATES = {
    NoteCode.SEPARATION: (
        "The inputs determine some or all of the choices exactly (separation). The tests hold, but the "
        "maximum-likelihood weights are infinite: those shown are regularised, only their ratios are "
        "meaningful, and the effects' intervals are approximate."
    ),
    NoteCode.ZERO_NOISE: "The action follows the inputs with no noise, so any nonzero effect counts as use.",
    NoteCode.CLIPPED_ACTION: (
        "{column} is at its lowest or highest value in {fraction:.0%} of the decisions. If it was clipped "
        "there, the weights and effects describe the clipped action."
    ),
    NoteCode.OUTLIER: (
        "One value of {column}, {value:g}, is an outlier that outweighs all the others and can mask its "
        "effect. If it is a missing-value code or a typo, declare it with `missing`."
    ),
    NoteCode.POSSIBLE_MISSING_CODE: (
        "{column} is sometimes {value:g}, far from all its other values, which can mask its effect. If that "
        "is a missing-value code, declare it with `missing`."
    ),
    NoteCode.UNDETECTED_FEATURES_COLLINEAR: (
        "Some inputs are collinear, and may matter together. `rule='combinatorial'` shows whether one of "
        "them is needed, and `group` tests them jointly."
    ),
    NoteCode.FEW_CLUSTERS: (
        "With only {cluster_count} independent episodes, the test has little power for weak effects."
    ),
    NoteCode.SEARCH_INCOMPLETE: (
        "Only inputs proven to be in every set are called used. Raise `max_fits` to search further."
    ),
    NoteCode.NONLINEARITY_DETECTED: (
        "The agent does not look linear. `policy='neural'` detects inputs that act through a nonlinear term "
        "or an interaction."
    ),
    NoteCode.NETWORK_ON_SAMPLE: f"The log is long, so the networks and all the estimates use {_SAMPLE}.",
    NoteCode.NUISANCE_TERMS_ON_SAMPLE: (
        f"The log is long, so the adjustment for nuisance terms used {_SAMPLE}. The fits use them all."
    ),
    NoteCode.TEST_ON_SAMPLE: f"The log is long, so the test ran on {_SAMPLE}.",
    NoteCode.ROUNDS_WITHOUT_EVIDENCE: (
        "{round_count} of the rounds gave no evidence: their decisions were too few, constant or duplicates."
    ),
}


def format_note(note: Note) -> str:
    """Return the note as one or more sentences."""
    arguments = note.arguments
    features = join_truncated(arguments.get("features", ()), MAX_LISTED_FEATURES)
    match note.code:
        case NoteCode.NETWORK_SELECTED:
            return f"A network was chosen, because the response to {features or 'some input'} is nonlinear."
        case NoteCode.LINEAR_MODEL_SELECTED if features:
            return (
                f"A linear model was chosen, though the response to {features} is slightly nonlinear. "
                "`policy='neural'` fits nonlinear responses."
            )
        case NoteCode.LINEAR_MODEL_SELECTED:
            return "A linear model was chosen: no nonlinear term or interaction clearly improves the fit."
        case NoteCode.NETWORK_SIZE:
            return (
                f"The network's hidden units: {', then '.join(map(str, arguments['hidden']))}. Any weights "
                "shown are those of the linear model, and do not affect the verdicts."
            )
        case NoteCode.USED_FEATURES_COLLINEAR:
            verb, predictors = "is", join_truncated(arguments["predictors"], MAX_LISTED_FEATURES)
            if len(arguments["features"]) > 1:
                verb, predictors = "are each", "other inputs"
            return (
                f"{features} {verb} almost a linear function of {predictors} (collinearity). Such a verdict "
                "depends on the small residual, so check that the agent could see the input."
            )
    return _TEMPLATES[note.code].format_map(arguments)
