"""How a scenario's data are fitted, in words and numbers."""

from jaxhmm.errors import counted
from jaxhmm.model.hmm import BLOCKS
from jaxhmm.study.reporting.data_facts import chain_text, outcomes_text
from jaxhmm.study.reporting.facts import Facts, values_text
from jaxhmm.study.reporting.prior_facts import prior_facts
from jaxhmm.study.reporting.scenario_names import function_name
from jaxhmm.study.scenario import Scenario


def percent(level: float) -> str:
    return f"{100 * level:.6g}%"


def fit_facts(scenario: Scenario) -> Facts:
    settings = scenario.settings
    if settings.estimator is None:
        facts = _model(scenario) | {"Method": _method(scenario)} | prior_facts(scenario)
        facts |= _starts(scenario) | _stopping(scenario)
    else:
        facts = {
            "Method": f"The user's function {function_name(settings.estimator)}.",
            "Intervals": f"{percent(settings.level)}, where the function gives draws or errors.",
            "Convergence": _limits(scenario),
        }
    facts["Labels of the states"] = (
        "Each replicate's states are put in the order that is closest to the truth, among the "
        "orders that the model allows."
        if settings.relabel
        else "As the fit gave them: nothing is relabelled."
    )
    return facts


def _model(scenario: Scenario) -> Facts:
    settings = scenario.settings
    options = scenario.options[0]
    columns = options.columns
    facts = {
        "Hidden chain": chain_text(
            options.states, columns.continuous, options.stays, options.copies
        ),
        "Outcomes": outcomes_text(columns.outcomes),
        "Formulas": "\n".join(x.text for x in columns.by_target()),
        "Shared by the states": ", ".join(options.shared),
        "Fixed (states count from 1)": ", ".join(options.fix),
        "Initial distribution": f"{settings.initial.capitalize()}.",
    }
    if settings.initial == "fixed":
        given = None if settings.start == "truth" else settings.start.initial
        facts["Initial distribution"] = f"Fixed at {values_text(given or 'the truth')}."
    if len(scenario.options) > 1:
        counts = values_text(sorted(x.states for x in scenario.options))
        facts["Numbers of states compared"] = (
            f"{counts}, by the AIC, BIC and ICL of a point fit of each. The fit with "
            f"{counted(options.states, 'state')} is scored."
        )
    if columns.by_subject:
        facts["Subjects"] = "Multilevel, with correlated normal offsets on the link scale."
        facts["Subjects' covariates"] = ", ".join(x.name for x in columns.covariates)
    elif columns.subject:
        facts["Subjects"] = "Multilevel, with independent normal offsets on the link scale."
    elif scenario.truth.subjects is not None:
        facts["Subjects"] = "Pooled: one model for all."
    if scenario.truth.damage.known is not None:
        facts["Known states"] = "Used." if columns.known else "Ignored."
    return facts


def _method(scenario: Scenario) -> str:
    settings = scenario.settings
    options = scenario.options[0]
    if settings.method != "gibbs":
        aim = "Maximum likelihood" if settings.prior is None else "The posterior mode"
        return f"{aim}, by {'EM' if settings.method == 'em' else 'gradient ascent'}."
    if options.is_general:
        sampler = "MCMC, with Hamiltonian moves on the likelihood with the states summed out."
    elif options.columns.by_subject:
        sampler = "Gibbs sampling, with Metropolis-Hastings moves for the subjects' parameters."
    else:
        sampler = "Gibbs sampling, with forward filtering and backward sampling."
    return f"{sampler} An estimate is the posterior mean, and for a mean stay the median."


def _starts(scenario: Scenario) -> Facts:
    settings = scenario.settings
    given = settings.given_start
    source = "the truth" if settings.start == "truth" else "the values below"
    is_general = scenario.options[0].is_general
    best = f"the best of {counted(settings.starts, 'start')}"
    if is_general and given:
        text = f"A climb from {source}, in place of a search."
    elif settings.method != "gibbs":
        text = f"{best.capitalize()}." + f" The first is at {source}." * bool(given)
    elif given == BLOCKS:
        text = f"Every chain starts at {source}."
    elif not settings.starts:
        text = "Each chain starts at random" + (f", but for {source}." if given else ".")
    else:
        text = f"Chains start around the mode from {best}."
        text += f" The search is given {source}." * bool(given)
    stated = {} if settings.start == "truth" else settings.start.model_dump(exclude_none=True)
    return {"Starts": text} | {f"Start of {name}": values_text(x) for name, x in stated.items()}


def _stopping(scenario: Scenario) -> Facts:
    settings = scenario.settings
    level = percent(settings.level)
    if settings.method != "gibbs":
        return {
            "Convergence": "A fit that reaches the limit on iterations has not converged.",
            "Intervals": f"{level} Wald intervals, on the link scale.",
        }
    schedule = scenario.schedule
    chains = (
        f"{counted(settings.chains, 'chain')} of {schedule.sweeps:,} sweeps, of which "
        f"{schedule.warmup:,} are warm-up. Each keeps {schedule.draws:,} draws"
        + (f", one in {schedule.thin:,}." if schedule.thin > 1 else ".")
    )
    rule = "The length is fixed."
    if scenario.max_sweeps is not None:
        rule = (
            "The sweeps, the warm-up and the thinning are doubled until the chains have "
            f"converged, or would pass {scenario.max_sweeps:,} sweeps."
        )
    return {
        "Chains": chains,
        "Stopping rule": rule,
        "Convergence": _limits(scenario),
        "Intervals": f"{level} equal-tailed credible intervals.",
    }


def _limits(scenario: Scenario) -> str:
    settings = scenario.settings
    return (
        f"Each parameter's draws have an R-hat of at most {settings.max_rhat:g}, and an effective "
        f"sample size of at least {settings.min_ess:,.10g}."
    )
