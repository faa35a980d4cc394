"""Writes and reads `events.jsonl`, which has one event on each line, appended as the run goes."""

import errno
import json
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Annotated, get_args

from pydantic import Field, TypeAdapter, ValidationError

from fedrig_core.durable import flush_descriptor
from fedrig_core.errors import InputError, newer_format
from fedrig_core.record.events import FORMAT, Event, RunCreated

FILE_NAME = "events.jsonl"

Listener = Callable[[Event], None]
_from_json: Callable[[str | bytes], Event] = TypeAdapter(
    Annotated[Event, Field(discriminator="event")]
).validator.validate_json
# Each kind's own serializer is twice as fast as the union's.
_WRITERS = {kind: TypeAdapter(kind).serializer.to_json for kind in get_args(Event)}


class EventLog:
    """Appends events to a run's log, and passes each one on to the listeners."""

    def __init__(self, folder: Path, listeners: Sequence[Listener]) -> None:
        """Opens the log. If it exists already, the listeners first hear the events that it holds."""
        self._folder, self._listeners = folder, listeners
        self._withheld_kinds: tuple[type, ...] = ()
        self._withheld: list[Event] = []
        wall_s = 0.0
        for event in EventReader(folder).new_events():
            wall_s = event.wall_s
            self._announce([event])
        self._file = (folder / FILE_NAME).open("ab", buffering=0)
        self.size_bytes = self._file.tell()
        self._opened_s = time.monotonic() - wall_s
        self._lock = threading.RLock()

    def record(self, *events: Event) -> None:
        with self._lock:
            if kinds := self._withheld_kinds:
                self._withheld += [event for event in events if isinstance(event, kinds)]
                events = tuple(event for event in events if not isinstance(event, kinds))
            self._store(events)
            self._announce(events)

    def withhold(self, kinds: tuple[type, ...]) -> None:
        """Keeps events of these kinds from the file and the listeners. Without `release`, they are lost."""
        self._withheld_kinds = kinds

    def release(self) -> None:
        with self._lock:
            events, self._withheld, self._withheld_kinds = self._withheld, [], ()
            self.record(*events)

    def _store(self, events: Sequence[Event]) -> None:
        wall_s = round(time.monotonic() - self._opened_s, 4)
        for event in events:
            event.wall_s = wall_s
        lines = b"\n".join([*(_WRITERS[type(event)](event) for event in events), b""])
        if self._file.write(lines) < len(lines):
            self._file.truncate(self.size_bytes)  # or a later line would join the torn one
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self._file.name)
        self.size_bytes += len(lines)

    def follow(self, listener: Listener) -> None:
        """Adds a listener, which first hears the events so far, so a resumed run tells it the same."""
        with self._lock:
            for event in self.earlier_events():
                listener(event)
            self._listeners = [*self._listeners, listener]

    def earlier_events(self) -> Iterator[Event]:
        return EventReader(self._folder).new_events()

    def flush(self) -> None:
        flush_descriptor(self._file.fileno())

    def _announce(self, events: Sequence[Event]) -> None:
        for event in events:
            for listen in self._listeners:
                listen(event)

    def close(self) -> None:
        self._file.close()


class UnwrittenLog(EventLog):
    """Tells its listeners of events and stores none, for rounds that are played only to be counted."""

    def _store(self, events: Sequence[Event]) -> None:
        pass


class EventReader:
    """Reads a log that may still be growing."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._offset = self._lines = 0

    def new_events(self) -> Iterator[Event]:
        if not self._path.is_file():
            return
        with self._path.open("rb", buffering=1 << 16) as lines:
            lines.seek(self._offset)
            for line in lines:
                if not line.endswith(b"\n"):
                    return  # the run is still writing this line, or was killed while it did
                self._offset, self._lines = self._offset + len(line), self._lines + 1
                if event := self._parse(line):
                    yield event

    def _parse(self, line: bytes) -> Event | None:
        try:
            event = _validate(line)
        except ValidationError as error:
            if error.errors()[0]["type"] == "union_tag_invalid":
                return None  # a kind of event that a later release added
            raise InputError(f"{self._path}, line {self._lines}: {error.errors()[0]['msg']}.") from error
        if isinstance(event, RunCreated) and event.format > FORMAT:
            raise newer_format(self._path, event.format)
        return event


def _validate(line: bytes) -> Event:
    """Parses one event. JSON has no NaN or infinity, so null in place of a number reads as NaN."""
    try:
        return _from_json(line)
    except ValidationError as error:
        faults = error.errors()
        if any(fault["type"] != "float_type" or fault["input"] is not None for fault in faults):
            raise
    fields = json.loads(line)
    for fault in faults:
        _kind_of_event, *path, last = fault["loc"]
        reduce(getitem, path, fields)[last] = math.nan
    return _from_json(json.dumps(fields))


def read_events(folder: Path) -> Iterator[Event]:
    if not (folder / FILE_NAME).is_file():
        raise InputError(f"{folder} is not a run's folder: it has no {FILE_NAME}.")
    yield from EventReader(folder).new_events()
