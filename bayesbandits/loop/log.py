"""The log that events are committed to. This one is in memory; a journal is the other kind."""

from collections.abc import Callable, Iterable, Sequence

from bayesbandits.choice.problem import Problem
from bayesbandits.data.translation import translate
from bayesbandits.loop.events import Event, Record, Replaced
from bayesbandits.model.scales import refuse_other_scale, scales_of

# Events, and the position that the log had when their check began.
type Checked = tuple[Sequence[Event], int]


class Log:
    """Keeps only the events that are still to be applied, as the history holds the rest.

    `position` and `tail` are always set in one statement, which Ctrl-C cannot split.
    """

    is_shared = False

    def __init__(self) -> None:
        self.position = 0
        # The events that are not yet known to be applied, after the history's length before them.
        self.tail: tuple[int, Sequence[Event]] | None = None

    def commit(
        self,
        record: Record,
        events: Sequence[Event],
        position: int,
        recheck: Callable[[Sequence[Event]], Checked],
    ) -> None:
        """Append events in one step. If the log has moved since their check, recheck them first."""
        if position != self.position:
            events, position = recheck(events)
        self.position, self.tail = position + 1, (len(record.history.arm), events)

    def news(self, record: Record) -> Iterable[tuple[int, Event]]:
        """Yield other workers' events, each with its position."""
        return ()

    def read_with(self, record: Record, problem: Problem) -> Replaced:
        """Read the whole log with another model."""
        if record.history.tally()[0]:
            refuse_other_scale(scales_of(record.problem.model.schema), problem.model.schema)
        problem = problem.keeping_retired(record.problem.retired).with_members_of(record.history)
        history = translate(record.history, record.problem.model.arms, problem.model)
        return Replaced(problem, history, is_new=True)

    def disconnect(self) -> None:
        """Close what two processes could not share."""
