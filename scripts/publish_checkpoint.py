"""Copy the final checkpoint of a run to checkpoints/NAME.pt, without the state that only training needs."""

import argparse
from dataclasses import replace

from deepvfa.core.resources import PRETRAINED
from deepvfa.runs.checkpoint import Checkpoint
from deepvfa.runs.directory import find_checkpoint

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_path", metavar="RUN", help="a run directory or a checkpoint file")
    parser.add_argument("agent_name", metavar="NAME", help="the name of the pretrained agent")
    arguments = parser.parse_args()
    checkpoint = Checkpoint.from_path(find_checkpoint(arguments.run_path))
    normalizer_state = {path: leaf for path, leaf in checkpoint.state.items() if path.startswith("agent/normalizer/")}
    replace(checkpoint, state=normalizer_state).save_to_path(PRETRAINED / f"{arguments.agent_name}.pt")
