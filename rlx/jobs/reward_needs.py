"""What the rewards that run in the main process need of the data, checked before training."""

from rlx.config.names import Column, ScorerName, named
from rlx.data.order import Mixture
from rlx.data.rows import Row, Rows
from rlx.errors import InputError, suggest
from rlx.jobs.actor_settings import ActorSettings
from rlx.jobs.judges import row_checks
from rlx.jobs.shelf import Shelf
from rlx.rewards.grader import covers


class RewardNeeds:
    def __init__(self, settings: ActorSettings, shelf: Shelf) -> None:
        functions, self._sources = settings.batch_functions, settings.reward_sources
        self._checks = {key: row_checks(f) for key, f in functions.items()}
        self._columns = {key: named(f, Column) for key, f in functions.items()}
        self._scorers = {key: named(f, ScorerName) for key, f in functions.items()}
        self._shelf = shelf
        paid = tuple(name for name, reward in settings.rewards.items() if reward.weight)
        self._essential = {"reward": paid, "correctness": settings.correct_channels}

    def check_sources(self, *data_sets: Rows) -> None:
        """Refuses a misspelt source of a mixture, which would turn its reward off."""
        known = {name for rows in data_sets if isinstance(rows, Mixture) for name in rows.members}
        for reward, names in self._sources.items() if known else ():
            for name in set(names) - known:
                raise InputError(
                    f"config.reward_sources.{reward} names {name!r}, which is no source. "
                    + suggest(name, known)
                )

    def check_row(self, row: Row) -> None:
        for key in self._checks:
            if covers(self._sources, key.removeprefix("config.rewards."), row):
                self._check_readable(key, row)
        for what, names in self._essential.items():
            if names and all(
                n in self._sources and row["source"] not in self._sources[n] for n in names
            ):
                raise InputError(
                    f"config.reward_sources leaves the source {row['source']!r} no {what}."
                )

    def _check_readable(self, key: str, row: Row) -> None:
        for check in self._checks[key]:
            check(row)
        for name in self._scorers[key]:
            try:
                self._shelf.scorers[name].scorer.view(row)
            except InputError as error:
                raise InputError(f"The model of {key} cannot read the row: {error}") from None
        if missing := [column for column in self._columns[key] if row.get(column) is None]:
            hint = "" if missing[0] in row else suggest(missing[0], row)
            raise InputError(f"{key} needs a value in the column {missing[0]!r}. {hint}")
