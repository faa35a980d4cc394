"""Divides nested links among flows in max-min fair shares, as flows come and go.

A full link has a *level*: the rate that each of its flows gets, unless the flow's own limit or a full link
further down keeps it below that. Those that do get the level *ride* it. Riders all gain bytes equally fast,
so one odometer serves them all, and a flow that comes or goes costs a few heap operations, however many
others there are.

A link that is not full passes its riders on to its parent, along with the levels at which that would change.
"""

import math
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Any, Generic, TypeVar

OwnerT = TypeVar("OwnerT")

# A key, and the version of the flow or link for which it holds. Outdated entries are skipped.
_Heap = list[tuple[float, int, Any]]
_FINEST_BYTES_PER_S, _UNLIMITED_BYTES_PER_S = 2.0**-10, 2.0**42


def _exact(bytes_per_s: float) -> float:
    """Rounds a rate so that sums of rates are exact. Rounding errors could make levelling go in circles."""
    if bytes_per_s == math.inf:
        return _UNLIMITED_BYTES_PER_S
    return (bytes_per_s - bytes_per_s % _FINEST_BYTES_PER_S) or _FINEST_BYTES_PER_S


def _first(heap: _Heap) -> float:
    while heap:
        key, version, member = heap[0]
        if member.version == version:
            return key
        heappop(heap)
    return math.inf


class FairLink:
    """One direction of one bottleneck. Its members are flows, or links that lie further from the server."""

    def __init__(self, name: str, bytes_per_s: float, parent: "FairLink | None") -> None:
        self.name, self.parent = name, parent
        self.capacity = _exact(bytes_per_s)
        self.depth: int = parent.depth + 1 if parent else 0
        self.version = -1
        self.has_level = parent is None  # of its own; otherwise its riders ride its parent's
        self.fixed, self.riders = 0.0, 0  # it carries `fixed + riders * level` bytes a second
        self.fixed_in_parent, self.riders_in_parent = 0.0, 0
        # With a level: the odometer at `since_s`, and its pace. Otherwise: its lead on the parent's.
        self.odometer_bytes = self.since_s = self.pace = 0.0
        self.to_limit: _Heap = []  # by the level above which a member stops riding
        self.to_release: _Heap = []  # by the level below which a member starts riding, negated
        self.to_finish: _Heap = []  # by the odometer's reading at which a rider finishes
        self.tidy_at = 64

    def level(self) -> float:
        """Returns the level that would fill the link, with its members as they stand."""
        spare = self.capacity - self.fixed
        if self.riders:
            return spare / self.riders
        return math.inf if spare >= 0 else -math.inf

    def odometer(self, now_s: float) -> float:
        if self.has_level:
            return self.odometer_bytes + self.pace * (now_s - self.since_s)
        assert self.parent is not None
        return self.odometer_bytes + self.parent.odometer(now_s)

    def leveller(self) -> "FairLink":
        """Returns the link whose level this one's riders get."""
        link = self
        while not link.has_level and link.parent is not None:
            link = link.parent
        return link

    def share(self) -> tuple[float, str]:
        """Returns the most that a flow gets here, as of the last levelling, and the link that decides it."""
        own = (self.has_level and self.pace) or self.capacity, self.name
        return min(own, self.parent.share()) if self.parent else own


class Flow(Generic[OwnerT]):
    """Some bytes that cross `link` and all its parents, no faster than `limit` a second."""

    __slots__ = ("is_riding", "last_held_by", "limit", "link", "mark_bytes", "owner", "since_s", "version")

    def __init__(self, owner: OwnerT, link: FairLink, bytes_per_s: float) -> None:
        self.owner, self.link, self.limit = owner, link, _exact(bytes_per_s)
        self.version, self.is_riding = -1, True
        self.last_held_by: str | None = None  # the link whose level it rode, before it reached its own limit
        # For a rider, the odometer's reading at its finish. Otherwise, the bytes that were left at `since_s`.
        self.mark_bytes = self.since_s = 0.0

    def left_bytes(self, now_s: float) -> float:
        if self.is_riding:
            return self.mark_bytes - self.link.odometer(now_s)
        return self.mark_bytes - self.limit * (now_s - self.since_s)

    @property
    def bytes_per_s(self) -> float:
        """Its share, as of the last `FairShares.next_finish_s`."""
        return self.link.leveller().pace if self.is_riding else self.limit


class FairShares(Generic[OwnerT]):
    """Keeps every flow at its fair share. The caller moves `now_s`, but never past `next_finish_s`."""

    def __init__(self) -> None:
        self.now_s = 0.0
        self._finishes: _Heap = []  # by time: the flows that do not ride, and the links that have a level
        self._changed: dict[FairLink, None] = {}  # in order, so that results repeat
        self._versions = count()

    def add(self, flow: Flow[OwnerT], size_bytes: float) -> None:
        self._ride(flow, size_bytes)
        self._changed[flow.link] = None

    def remove(self, flow: Flow[OwnerT]) -> None:
        link, flow.version = flow.link, -1
        if flow.is_riding:
            link.riders -= 1
        else:
            link.fixed -= flow.limit
        self._changed[link] = None

    def next_finish_s(self) -> float:
        """Shares the links anew if flows have come or gone, and returns when the next one finishes."""
        changed = self._changed
        while changed:
            if len(changed) == 1:  # as it nearly always is
                link: FairLink | None = changed.popitem()[0]
                while link is not None:
                    link = self._update(link)
                break
            depth = max(each.depth for each in changed)
            for deepest in [each for each in changed if each.depth == depth]:
                del changed[deepest]
                if (parent := self._update(deepest)) is not None:
                    changed[parent] = None
        return _first(self._finishes)

    def next_to_finish(self) -> Flow[OwnerT]:
        """Returns the flow that `next_finish_s` has just spoken of."""
        member = self._finishes[0][2]
        while isinstance(member, FairLink):
            member = member.to_finish[0][2]
        flow: Flow[OwnerT] = member
        return flow

    def _update(self, link: FairLink) -> FairLink | None:
        """Takes in a change among the link's members, and returns the link that has to be updated next."""
        if link.has_level:
            self._level_out(link)
        self._tell_parent(link)
        return link.parent

    def _level_out(self, link: FairLink) -> None:
        """Each change of a member frees some of the link and raises its level, so this comes to an end."""
        while True:
            level = link.level()
            if -_first(link.to_release) > level:
                self._release(link.to_release[0][2])
            elif _first(link.to_limit) < level:
                self._limit(link.to_limit[0][2])
            else:
                break
        if (pace := level if link.riders else 0.0) != link.pace:
            link.odometer_bytes += link.pace * (self.now_s - link.since_s)
            link.since_s, link.pace = self.now_s, pace

    def _limit(self, member: Flow[OwnerT] | FairLink) -> None:
        """Takes a flow, or the first of a link's riders or the whole link, off its parent's level."""
        now_s = self.now_s
        if isinstance(member, Flow):
            link, member.mark_bytes = member.link, member.left_bytes(now_s)
            if now_s > member.since_s:
                member.last_held_by = link.leveller().name
            member.is_riding, member.since_s, member.version = False, now_s, next(self._versions)
            link.riders, link.fixed = link.riders - 1, link.fixed + member.limit
            heappush(link.to_release, (-member.limit, member.version, member))
            heappush(self._finishes, (now_s + member.mark_bytes / member.limit, member.version, member))
            return
        if member.level() <= _first(member.to_limit):
            member.odometer_bytes, member.since_s, member.pace = member.odometer(now_s), now_s, 0.0
            member.has_level = True
            self._level_out(member)
        else:
            self._limit(member.to_limit[0][2])
        self._tell_parent(member)

    def _release(self, member: Flow[OwnerT] | FairLink) -> None:
        """Does the reverse of `_limit`."""
        if isinstance(member, Flow):
            member.link.fixed -= member.limit
            self._ride(member, member.left_bytes(self.now_s))
            return
        if member.has_level:
            assert member.parent is not None
            member.odometer_bytes = member.odometer(self.now_s) - member.parent.odometer(self.now_s)
            member.has_level = False
        else:
            self._release(member.to_release[0][2])
        self._tell_parent(member)

    def _ride(self, flow: Flow[OwnerT], left_bytes: float) -> None:
        link = flow.link
        flow.is_riding, flow.since_s, flow.mark_bytes = (
            True,
            self.now_s,
            link.odometer(self.now_s) + left_bytes,
        )
        flow.version = version = next(self._versions)
        link.riders += 1
        heappush(link.to_limit, (flow.limit, version, flow))
        heappush(link.to_finish, (flow.mark_bytes, version, flow))

    def _tell_parent(self, link: FairLink) -> None:
        link.version = version = next(self._versions)
        parent, finish_bytes = link.parent, _first(link.to_finish)
        if len(link.to_limit) + len(link.to_release) > link.tidy_at:
            _drop_outdated_entries(link)
        if link.has_level and link.riders:
            finish_s = link.since_s + (finish_bytes - link.odometer_bytes) / link.pace
            heappush(self._finishes, (finish_s, version, link))
        if parent is None:
            return
        if link.has_level:
            fixed, riders = link.capacity, 0
            heappush(parent.to_release, (-link.level(), version, link))
        else:
            fixed, riders = link.fixed, link.riders
            if riders:
                heappush(parent.to_finish, (finish_bytes - link.odometer_bytes, version, link))
            if riders or fixed > link.capacity:
                heappush(parent.to_limit, (min(link.level(), _first(link.to_limit)), version, link))
            if fixed:
                heappush(parent.to_release, (_first(link.to_release), version, link))
        parent.fixed += fixed - link.fixed_in_parent
        parent.riders += riders - link.riders_in_parent
        link.fixed_in_parent, link.riders_in_parent = fixed, riders


def _drop_outdated_entries(link: FairLink) -> None:
    """Those that never come first would pile up in a long run."""
    for heap in (link.to_limit, link.to_release):
        heap[:] = [entry for entry in heap if entry[2].version == entry[1]]
        heapify(heap)
    link.tidy_at = 64 + 4 * (len(link.to_limit) + len(link.to_release))
