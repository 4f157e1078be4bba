"""Someone's verl logs, with an idle clip and a lost seed, and four runs, of which those of `tis` lost their seed."""

from tests.audit.verl.made_logs import KL, config, log_text, training, write
from tests.support.experiments import sample, train


def prepare(folder, request):
    for seed in (43, 44, 45):
        lagging = {step: values | {KL: 0.03 * step} for step, values in training(seed).items()}
        write(folder / f"logs/grpo-{seed}.log", log_text(config(seed, None, f"grpo-{seed}"), lagging))
        unseeded = training(0, noise=seed)
        write(folder / f"logs/tis-{seed}.log", log_text(config(None, "token", f"tis-{seed}"), unseeded))

    project = request.getfixturevalue("project")
    for arm in ("grpo", "tis"):
        for seed in (43, 44):
            sample(project, f"{arm}-{seed}", "--seed", seed, "--data-seed", seed if arm == "grpo" else 0)
            train(project, f"{arm}-{seed}", groups_per_batch=4, settings={"importance_weights": arm == "tis"})
    return {"home": str(project.config.home), "partitions": project.config.partitions}
