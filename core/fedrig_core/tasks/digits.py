"""Defines a task on scikit-learn's 1,797 digits, scaled up to MNIST's size. It needs no download."""

from dataclasses import replace

from fedrig_core.tasks.mnist import MNIST, counts_from_labels

# Every fifth sample of each label is held out for testing.
TEST_EVERY = 5
TRAIN_LABEL_COUNTS = (142, 145, 141, 146, 144, 145, 144, 143, 139, 144)

DIGITS = replace(
    MNIST,
    name="digits",
    folder_name=lambda devices: "digits",
    train_counts=counts_from_labels(TRAIN_LABEL_COUNTS),
)
