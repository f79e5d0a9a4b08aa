"""How well a coreset that is built with `tol` serves other models. Run as `python -m benchmarks.submodels`."""

import warnings
from dataclasses import replace

import numpy as np

import corefit
from benchmarks.accuracy import MAIN, Study
from benchmarks.markdown import print_table
from benchmarks.options import chosen, scaled, section_parser
from benchmarks.reference import beta_by_name
from benchmarks.tables import CASES

TOL, ROWS_PER_PARAMETER = 1e-8, 100


def gaps_without(study: Study, dropped: list[str], cores: list[corefit.Coreset]) -> list[float]:
    """Return the true gap of each coreset's fit without these columns."""
    names = study.names or [f"x{at}" for at in range(study.objective.x.shape[1])]
    kept = [at for at, name in enumerate(names) if name.partition("=")[0] not in dropped]
    objective, names = replace(study.objective, x=study.objective.x[:, kept]), [names[at] for at in kept]
    models = [core.fit(exclude=dropped) for core in cores]
    betas = [beta_by_name(model, model.coef, model.intercept, names) for model in models]
    least = objective.minimum(betas[0])
    return [objective(beta) / least - 1 for beta in betas]


def errors_of(model: corefit.Model) -> np.ndarray:
    return np.array([term.standard_error or np.nan for term in model.summary()])


def row(name: str, seeds: int) -> list[str]:
    study = Study.of(name)
    exact = study.call(corefit.fit, tol=1e-10, prove=True, seed=0)  # a proof takes the Hessian of all rows
    least, parameters = study.objective.minimum(study.beta(exact)), len(exact.features) + 1
    columns = list(dict.fromkeys(feature.partition("=")[0] for feature in exact.features))
    figures = []
    for seed in range(seeds):
        own = study.objective(study.beta(study.call(corefit.build, tol=TOL, seed=seed).fit())) / least - 1
        sized = {"size": ROWS_PER_PARAMETER * parameters, "seed": seed}
        cores = [study.call(corefit.build, **sized, **more) for more in ({"tol": TOL}, {}, {"method": "uniform"})]
        order = np.random.default_rng(seed).permutation(columns).tolist()
        one, half = (gaps_without(study, order[:count], cores) for count in (1, len(columns) // 2))
        misses = np.abs(errors_of(cores[0].fit()) / errors_of(exact) - 1)
        blank = np.count_nonzero(np.isnan(misses) & ~np.isnan(errors_of(exact)))
        figures.append([own, one[0], one[1], *half, np.nanmax(misses), blank])
    *gaps, miss, blank = np.median(figures, axis=0)
    cells = [f"{gap:.0e}" if gap > 1e-11 else "under 1e-11" for gap in gaps]
    return [name, str(parameters), *cells, f"{miss:.1%}" + f", {blank:.0f} blank" * bool(round(blank))]


def main() -> None:
    options = section_parser(__doc__, has_cases=True).parse_args()
    warnings.simplefilter("ignore")
    names = [name for name in chosen(MAIN, options.only) if CASES[name].path.exists()]
    header = ["Table", "Parameters", "Own gap", "One dropped", "Without `tol`", "Half dropped", "Without `tol`"]
    print_table([*header, "Uniform's", "Worst standard error"], (row(n, scaled(10, options.scale)) for n in names))


if __name__ == "__main__":
    main()
