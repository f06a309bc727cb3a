"""Does the MLP grok with circles at p = 113? No pytest needed."""

import numberform
from numberform.fits import fit_circle, phases

for run in numberform.train(numberform.Modular(113, steps=600), seeds=2):
    found = phases(run.curves["step"], run.curves["train_accuracy"], run.curves["test_accuracy"])
    print(f"seed {run.seed}: {found.outcome}, at step {found.generalised}")
    for step in found.memorised, run.step:
        circle = fit_circle(run.at(step).embedding)
        print(f"  step {step}: circle score {circle.score:.2f}, shuffled {circle.null_mean:.2f}")
