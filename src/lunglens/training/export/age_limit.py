"""The age below which a model that comes from another refuses a patient."""

from collections.abc import Sequence

from lunglens.datasets import Example
from lunglens.models.folder import ModelFolder
from lunglens.training.recipes.schema import Recipe

MOST_LOOKED_AT = 200
LEAST_SHARE_YOUNGER = 0.05  # fewer children than this teach a model nothing about children


def age_limit(
    recipe: Recipe, parents: Sequence[ModelFolder], learned: Sequence[Example]
) -> float | None:
    """Return the recipe's limit, or else a parent's, unless the data holds younger patients."""
    limits = [limit for model in parents if (limit := model.spec.card.youngest_age_years)]
    if recipe.card.youngest_age_years is not None or not limits:
        return recipe.card.youngest_age_years
    looked_at = learned[:: len(learned) // MOST_LOOKED_AT + 1]
    ages = [age for example in looked_at if (age := _age(example, recipe)) is not None]
    younger = sum(age < max(limits) for age in ages)
    return None if younger > LEAST_SHARE_YOUNGER * len(ages) else max(limits)


def _age(example: Example, recipe: Recipe) -> float | None:
    if example.age_years is not None:
        return example.age_years
    origin = example.open(recipe.kind).origin
    return origin.age_years if origin else None
