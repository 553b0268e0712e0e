"""The Dataflow Flex Template's launcher: `spantag run`, with its arguments given as `--name=value`."""

import sys

from spantag_jobs.run import main

FLAGS = ("confidence", "subwords", "overwrite")
PARAMETERS = (
    *("input", "output", "container", "model", "dictionary", "criterion", "max_rejected"),
    *("text_field", "id_field", "format", "encoding", "gpu_type", "gpu_count", *FLAGS),
)


def to_run_arguments(arguments: list[str]) -> list[str]:
    """Whatever is not one of our parameters comes from Dataflow, and is a Beam option."""
    ours, beam_options = ["--runner=dataflow"], []
    for argument in arguments:
        name, _, value = argument.removeprefix("--").partition("=")
        if name not in PARAMETERS:
            beam_options.append(argument)
        elif name == "input":
            ours += value.split()
        elif name in FLAGS:
            ours += [f"--{name}"] if value == "true" else []
        elif value:
            ours.append(f"--{name.replace('_', '-')}={value}")
    return [*ours, "--", *beam_options]


if __name__ == "__main__":
    main(to_run_arguments(sys.argv[1:]))
