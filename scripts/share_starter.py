"""Make a starter point to the starters that are its members, so that each weight ships once.

    python scripts/share_starter.py src/lunglens/models/starters/ct-scan

This is for building the package alone: the model then needs this release's weights.
"""

import shutil
import sys

from lunglens.models.folder import WEIGHTS_FILE, ModelFolder, open_model, seal, starter_names
from lunglens.models.members import MEMBERS, open_members
from lunglens.models.spec import Member


def share(model: ModelFolder) -> ModelFolder:
    entries = []
    for member in open_members(model):
        name, weights = member.spec.name, member.spec.files.get(WEIGHTS_FILE)
        if name not in starter_names() or open_model(name).spec.files.get(WEIGHTS_FILE) != weights:
            sys.exit(f"No starter has the weights of {member.path}.")
        entries.append(Member(name=name, starter_weights=weights))
    shutil.rmtree(model.path / MEMBERS, ignore_errors=True)
    return seal(model.path, model.spec.model_copy(update={"members": entries}))


if __name__ == "__main__":
    share(open_model(sys.argv[1]))
