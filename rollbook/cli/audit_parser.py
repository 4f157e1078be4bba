"""The shape of the `audit` commands."""

from rollbook.cli.corpus_parser import AddAction


def add_audit_actions(add: AddAction) -> None:
    command = add("fidelity", "audit_fidelity", "Recompute a sample of a run's logprobs with transformers")
    command.set_defaults(extra="torch")
    command.add_argument("run", metavar="RUN")
    command.add_argument("--episodes", type=int, default=16, metavar="N", help="how many to sample (default 16)")
    command.add_argument("--seed", type=int, default=0, metavar="S", help="chooses the sample (default 0)")
    command.add_argument("--policy-version", type=int, metavar="V", help="only tokens that this version sampled")
    command.add_argument(
        "--weights", metavar="FOLDER_OR_NAME", help="a model or LoRA adapter for every token (default: its version's)"
    )
    command.add_argument(
        "--dtype",
        choices=("float32", "float16", "bfloat16"),
        help="the sampler's (default: as the run recorded, else the checkpoint's)",
    )
    command.add_argument(
        "--tolerance", type=float, metavar="X", help="on the mean, and 20 X on the largest (default: by the dtype)"
    )
    command.add_argument("--json", action="store_true", help="print one JSON document")
