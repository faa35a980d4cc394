"""Lists what cannot go together, in one table. `docs/reference/compatibility.md` is generated from it.

A conflict names features that exclude each other, with the reason and the remedy. A limit on a key's range
belongs in the schema instead.
"""

from dataclasses import dataclass

from fedrig_core.loading import features as f
from fedrig_core.loading.features import Feature


@dataclass(frozen=True)
class Conflict:
    """Says that `feature` excludes each of `others`. Its texts call the two `{this}` and `{other}`."""

    feature: Feature
    others: tuple[Feature, ...]
    reason: str
    mend: str

    def message(self, this: str, other: str, devices: object) -> str:
        return f"{self.reason}. {self.mend}.".format(this=this, other=other, devices=devices)


_UNIFORM = 'Use "uniform", or a selector of your own'
_NO_SAY = "{other} has no effect on a Flower app, which"

# The first conflict that applies gives the message.
# fmt: off
CONFLICTS = (
    # Schedules
    Conflict(f.BUFFER, (f.APP, f.STRATEGY),
        "{this} is asynchronous, but Flower's apps and strategies finish one round before they start "
        "the next",
        "Remove one"),
    Conflict(f.BUFFER, (f.BOARDS,),
        "{this} evaluates while devices train, and fleet.boards do one thing at a time", "Remove one"),
    Conflict(f.BUFFER, (f.OVER_SELECT, f.FIT_WORK, f.ADAPT, f.KEEP),
        "{other} works on a round's cohort, but the buffer schedule has no cohorts", "Remove it"),
    Conflict(f.FEDBUFF, (f.COHORTS,),
        "{this} updates the model whenever its buffer is full, so it needs the buffer schedule",
        'Set round.schedule = "buffer", or use fedavg'),
    Conflict(f.KEEP, (f.APP, f.STRATEGY),
        "{this} lets rounds overlap, but Flower's apps and strategies finish one round before they start "
        "the next",
        "Remove one"),
    Conflict(f.KEEP, (f.BOARDS,),
        "{this} evaluates while devices train, and fleet.boards do one thing at a time",
        "Remove one"),
    Conflict(f.FIT_WORK, (f.WAIT,), "{this} fits work to a deadline, and {other} has none", "Remove one"),
    Conflict(f.OORT, (f.APP,),
        "{this} selects by the losses of single samples, and a Flower app reports none",
        _UNIFORM),
    Conflict(f.OORT, (f.TIMING_ONLY,),
        "{this} selects by the losses of single samples, and {other} computes none",
        _UNIFORM),
    # Algorithms
    Conflict(f.NEEDS_EVERYONE, (f.BUFFER, f.KEEP),
        "{this} trains every device in every round, and {other} goes on without some",
        "Remove that key, or use fedpd"),
    Conflict(f.NEEDS_EVERYONE, (f.SAMPLING,), "{this} trains every device in every round",
        "Set round.select = {devices}, or use fedpd"),
    Conflict(f.NEEDS_EVERYONE, (f.ADAPT, f.SELECTOR), "{this} trains every device in every round",
        "Remove round.adapt_min_select and round.selection, or use fedpd"),
    Conflict(f.OWN_COMBINING, (f.COMBINER,), "{this} combines updates in its own way",
        "Remove algorithm.combiner, or choose another algorithm"),
    Conflict(f.FEDMED, (f.NOT_MEDIAN,), "{this} is FedAvg with the median as its combiner",
        "Remove algorithm.combiner, or use fedavg"),
    Conflict(f.KRUM, (f.FEW_UPDATES,),
        "{this} needs 3 updates and 2 more for each fault, and {other} gives fewer",
        "Raise that, or lower algorithm.krum_faults"),
    Conflict(f.INVERSE_CHANCE, (f.SINGLE_UPDATES, f.NOT_MEAN, f.STRATEGY),
        "{this} changes the weights of fedrig's plain mean, which {other} replaces", "Remove one"),
    Conflict(f.INVERSE_CHANCE, (f.PRIVACY, f.SECURE),
        "{this} has the server weigh single updates, and under {other} it has only their sum", "Remove one"),
    Conflict(f.COMPRESSION, (f.FAITHFUL,),
        "the devices of {other} keep state that assumes their updates arrive unchanged",
        'Use fedpd, or set compression.kind = "none"'),
    Conflict(f.COMPRESSION, (f.EXACT_STATE,),
        "the devices of {other} keep state that assumes their updates arrive unchanged",
        'Give the class a state_as_sent method, or set compression.kind = "none"'),
    Conflict(f.ONE_BIT, (f.STATE,),
        "with {this}, rounding errors grow from round to round in the state of {other}",
        "Use 2 bits or more"),
    # Parts of the model
    Conflict(f.WIDTHS, (f.OWN_COMBINING, f.OWN_COMBINER, f.STRATEGY),
        "{this} averages each value over the devices that trained it, and {other} takes whole models",
        "Remove one"),
    Conflict(f.WIDTHS, (f.KRUM,), "{other} picks one whole update, and under {this} most are only slices",
        'Use "median" or "trimmed_mean"'),
    Conflict(f.PERSONAL, (f.TEST_PEOPLE,),
        "{this} scores each device with its own layers, and the people in {other} train none",
        "Set data.test_people = 0"),
    Conflict(f.PERSONAL, (f.SUPERLINK,),
        "{this} would stay on the SuperNodes, where the server cannot score or save those layers",
        "Use 'fedrig run', or remove algorithm.personal"),
    # Differential privacy
    Conflict(f.PRIVACY, (f.APP, f.STRATEGY),
        "{this} adds noise to fedrig's own sum, but Flower's apps and strategies aggregate by themselves",
        "Remove one"),
    Conflict(f.PRIVACY, (f.SINGLE_UPDATES,),
        "{this} lets only a noisy mean of clipped moves reach the server, and {other} needs single updates, "
        "their weights or further vectors",
        "Use fedavg, fedprox or fedbuff, or override only the devices' hooks"),
    Conflict(f.PRIVACY, (f.NOT_MEAN,),
        "{this} sizes its noise for a sum, and with {other} one device can move the model further",
        "Remove algorithm.combiner"),
    Conflict(f.PRIVACY, (f.READS_LOSSES,),
        "{this} does not cover losses, and with {other} they would decide who trains",
        'Set round.selection = "uniform", or select without seen.loss'),
    Conflict(f.PRIVACY, (f.WIDTHS,),
        "{this} divides every value by one fixed number, but {other} divides it by the devices that "
        "trained it",
        "Remove one"),
    Conflict(f.NEEDS_EVERYONE, (f.CAPPED,), "{this} trains every device in every round", "Remove {other}"),
    # Flower apps
    Conflict(f.APP, (f.BOARDS,),
        "fleet.boards run fedrig's own client, and not a Flower app's", "Remove one"),
    Conflict(f.APP, (f.FIT_WORK,),
        "round.fit_work sets each device's number of steps, but a Flower app controls its own training",
        "Remove it"),
    Conflict(f.APP, (f.ACCEPT,),
        "{other} needs training that can stop between steps, which a Flower app's cannot",
        'Use "drop" or "wait"'),
    Conflict(f.APP, (f.STRAGGLERS,),
        "population.stragglers are slowed according to their epochs, but fedrig cannot see a Flower app's "
        "epochs",
        "Give a class a high flower.slowdown instead"),
    Conflict(f.APP, (f.COMPRESSION,), "[compression] is done by fedrig's own client",
        "Have your app compress its updates itself"),
    Conflict(f.APP, (f.CORRUPTION,), "[corruption] is done by fedrig's own client",
        "Have your app spoil its updates itself"),
    Conflict(f.APP, (f.TRAINING_KEY,), f"{_NO_SAY} trains in its own way",
        "Its own settings go under [flower.config]"),
    Conflict(f.APP, (f.ALGORITHM_KEY,),
        f"{_NO_SAY} brings its own strategy", "flower.strategy replaces that"),
    Conflict(f.APP, (f.DATA_KEY,), f"{_NO_SAY} loads its own data, by partition-id", "Remove it"),
    Conflict(f.APP, (f.BASE_KEY,), f"{_NO_SAY} decides for itself what it sends", "Remove it"),
    Conflict(f.APP, (f.MODEL,), f"{_NO_SAY} brings its own", "Remove it"),
    # Secure aggregation
    Conflict(f.SECURE, (f.BUFFER, f.KEEP),
        "{this} masks the updates of one cohort against each other, and {other} mixes those of several",
        "Remove one"),
    Conflict(f.SECURE, (f.NOT_MEAN, f.FEDMED, f.OWN_COMBINING, f.STRATEGY, f.WIDTHS),
        "{this} shows the server only a sum, and {other} needs single updates", "Remove one"),
    Conflict(f.SECURE, (f.COMPRESSION,), "{this} uploads masked values, which look random and cannot shrink",
        "Remove one"),
    Conflict(f.SECURE, (f.FAITHFUL,), "{this} sums models, and {other} has rounds in which none is sent",
        "Use fedpd"),
    Conflict(f.SECURE, (f.BELOW_THRESHOLD,),
        "{this} needs two devices at least, and as many as privacy.threshold, and {other} gives fewer",
        "Raise round.select, or lower privacy.threshold"),
    Conflict(f.SECURE, (f.LARGE_SURPLUS,),
        "{this} needs privacy.threshold holders of each device's shares, and {other} cuts too many off",
        "Lower round.over_select or privacy.threshold"),
    Conflict(f.SECURE, (f.BOARDS, f.SUPERLINK), "{this} runs on fedrig's workers and in the simulator only",
        "Remove it"),
    Conflict(f.SECURE, (f.DEADLINE_SEARCH,),
        "{this} gives a round several deadlines, but {other} searches for a single one",
        "Add --set privacy.secure_aggregation=false"),
    # Flower's strategies, with fedrig's own client
    Conflict(f.STOCK_FEDPROX, (f.OWN_CLIENT,),
        "{this} only sends mu to the devices, and fedrig's client does not use it",
        'Set algorithm.name = "fedprox" in its place'),
    Conflict(f.STOCK_FOR_APPS, (f.OWN_CLIENT,),
        "{this} needs a ClientApp that is written for it, so it is for Flower apps", "Choose another"),
    Conflict(f.STOCK_QFEDAVG, (f.NOT_QFEDAVG,), "{this} needs algorithm.name = qfedavg on the devices",
        "Set that"),
    Conflict(f.STOCK_OTHER, (f.NOT_AVERAGED,),
        "{this} needs algorithm.name = fedavg or fedprox on the devices",
        "Set one of those"),
    Conflict(f.STRATEGY, (f.COMBINER,), "{this} combines updates in its own way",
        "Remove one"),
    Conflict(f.STOCK_FEDAVGM, (f.OPTIMIZER,),
        "{this} keeps a copy of the model, which would miss the steps of {other}",
        'Remove flower.strategy, and set algorithm.server_optimizer = "momentum"'),
    # Where the run happens
    Conflict(f.SUPERLINK, (f.APP, f.STRATEGY), "on a SuperLink, fedrig runs its own strategies and client",
        "Give your Flower code to 'flwr run' itself, or to 'fedrig run'"),
    Conflict(f.APP, (f.SIMULATOR, f.TIMING_ONLY),
        "a Flower app's times are known only by running it, so it cannot be simulated",
        "Use --on local or --on docker, without fleet.timing_only"),
    Conflict(f.BOARDS, (f.SIMULATOR, f.SUPERLINK, f.DEADLINE_SEARCH),
        "fleet.boards are real, and cannot be simulated",
        "To draw those devices like the others, add --set fleet.boards=none"),
    Conflict(f.BOARDS, (f.SCALED_TIME,),
        "fleet.boards are real hardware, so their time cannot be sped up or slowed down",
        "Set fleet.speed = 1"),
    Conflict(f.BOARDS, (f.BOTTLENECKS,),
        "fleet.boards send over a real network, which shares no queue with the emulated devices",
        "Remove one"),
    Conflict(f.TIMING_ONLY, (f.WORKERS, f.SUPERLINK),
        "fleet.timing_only is for the simulator", "Add --on sim"),
    Conflict(f.DEADLINE_SEARCH, (f.APP,),
        "a Flower app's times are known only by running it, so they cannot be simulated",
        "Run it, and read its tasks' times in the report"),
    Conflict(f.DEADLINE_SEARCH, (f.FEDBUFF,),
        "{other} is asynchronous, so it has no round deadline to search for",
        "Add --set algorithm.name=fedavg"),
    Conflict(f.DEADLINE_SEARCH, (f.BUFFER,),
        "the buffer schedule is asynchronous, so it has no round deadline to search for",
        "Add --set round.schedule=cohorts"),
    Conflict(f.DEADLINE_SEARCH, (f.KEEP,), "with {other}, no deadline stops a device",
        "Add --set round.late_updates=drop"),
    Conflict(f.DEADLINE_SEARCH, (f.WAIT,), "with {other}, no deadline stops a device",
        "Add --set round.partial_work=drop"),
    Conflict(f.DEADLINE_SEARCH, (f.NO_DEADLINE,), "under the scenario U no deadline applies",
        "Add --set population.scenario=DH, or BH, or H"),
    Conflict(f.DEADLINE_SEARCH, (f.OVER_SELECT,),
        "with round.over_select, a round closes before all who are on time have arrived",
        "Add --set round.over_select=1"),
    Conflict(f.DEADLINE_SEARCH, (f.TIME_BUDGET,),
        "the search compares deadlines over equal numbers of rounds",
        "Add --set max_device_time_s=none, and set rounds to as many as fit in that time"),
    Conflict(f.DEADLINE_SEARCH, (f.OORT,), "Oort selects by losses, and this search trains nothing",
        "Add --set round.selection=uniform"),
)
# fmt: on
