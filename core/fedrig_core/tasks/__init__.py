"""Defines the built-in learning tasks, one to a file. The lab fetches and converts their data."""

from fedrig_core.tasks.base import LearningTask
from fedrig_core.tasks.celeba import CELEBA
from fedrig_core.tasks.cifar10 import CIFAR10
from fedrig_core.tasks.digits import DIGITS
from fedrig_core.tasks.femnist import FEMNIST
from fedrig_core.tasks.har import HAR, HAR_TUG_PHONE, HAR_TUG_WATCH
from fedrig_core.tasks.mnist import MNIST
from fedrig_core.tasks.reddit import REDDIT
from fedrig_core.tasks.shakespeare import SHAKESPEARE
from fedrig_core.tasks.synthetic import SYNTHETIC

_LEAF = SYNTHETIC, FEMNIST, CELEBA, SHAKESPEARE, REDDIT
TASKS: dict[str, LearningTask] = {
    task.name: task for task in (DIGITS, MNIST, *_LEAF, CIFAR10, HAR, HAR_TUG_WATCH, HAR_TUG_PHONE)
}
