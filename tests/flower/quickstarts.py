"""Apps that share their dependencies, and their way of loading data, with two of Flower's quickstarts."""

import shutil

from tests.flower import stand_in_hub
from tests.flower.apps import EXPERIMENT
from tests.runs import free_port

PROJECT = """
[project]
name = "bars"
dependencies = ["flwr[simulation]>=1.36.0", "flwr-datasets[vision]>=0.6.1", {}]

[tool.flwr.app.components]
serverapp = "bars:server"
clientapp = "bars:client"

[tool.flwr.app.config]
num-server-rounds = 2
"""

# An image's label says whether its top half or its bottom half is bright. The ServerApp plays the hub, on
# its own loopback, which workers in containers cannot reach.
CODE = """
import stand_in_hub
stand_in_hub.point_at(PORT)

import io
import numpy as np
from datasets import Dataset, load_dataset
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr_datasets import FederatedDataset
from PIL import Image

client, server = ClientApp(), ServerApp()
MODEL
def publish():
    labels, file = np.arange(40) % 2, io.BytesIO()
    images = [Image.fromarray(np.uint8([[255 * label] * 2, [255 * (1 - label)] * 2])) for label in labels]
    Dataset.from_dict({"image": images, "label": labels}).to_parquet(file)
    stand_in_hub.serve(PORT, {"train.parquet": file.getvalue()})

def samples_of(context, name="rig/bars"):
    data = FederatedDataset(dataset=name, partitioners={"train": context.node_config["num-partitions"]})
    whole = data.load_partition(context.node_config["partition-id"])
    part = whole.train_test_split(test_size=0.2, seed=42)["train"][:]  # which writes into the cache
    return part["image"], part["label"]

@client.train()
def train(message, context):
    images, labels = samples_of(context)
    arrays, metrics = fit(message.content["arrays"], images, labels), {"num-examples": len(labels)}
    return Message(RecordDict({"arrays": arrays, "metrics": MetricRecord(metrics)}), reply_to=message)

@client.evaluate()
def evaluate(message, context):
    images, labels = samples_of(context, TEST_SET)
    accuracy = float(np.mean(predict(message.content["arrays"], images) == labels))
    metrics = MetricRecord({"accuracy": accuracy, "num-examples": len(labels)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)

@server.main()
def main(grid, context):
    publish()
    FedAvg().start(grid, untrained(), context.run_config["num-server-rounds"])
"""

PYTORCH = """
import torch
from torchvision.transforms import ToTensor

TEST_SET = "rig/bars"

def untrained():
    load_dataset("rig/bars", split="train")  # as for a central evaluation
    return ArrayRecord({"weight": torch.zeros(2, 4)})

def pixels(images):
    return torch.stack([ToTensor()(each).flatten() for each in images])

def fit(arrays, images, labels):
    weight = arrays.to_torch_state_dict()["weight"].requires_grad_()
    torch.nn.functional.cross_entropy(pixels(images) @ weight.T, torch.tensor(labels)).backward()
    torch.optim.SGD([weight], lr=0.1).step()
    return ArrayRecord({"weight": weight.detach()})

def predict(arrays, images):
    return (pixels(images) @ arrays.to_torch_state_dict()["weight"].T).argmax(1).numpy()
"""

SCIKIT_LEARN = """
from sklearn.linear_model import LogisticRegression

TEST_SET = "rig/other-bars"

def untrained():
    return ArrayRecord([np.zeros((1, 4))])

def pixels(images):
    return np.reshape(images, (-1, 4)) / 255

def fit(arrays, images, labels):
    return ArrayRecord([LogisticRegression().fit(pixels(images), labels).coef_])

def predict(arrays, images):
    return pixels(images) @ arrays.to_numpy_ndarrays()[0][0] > 0
"""

QUICKSTARTS = {
    "pytorch": ('"torch==2.10.0", "torchvision==0.25.0"', PYTORCH),
    "scikit-learn": ('"scikit-learn>=1.6.1"', SCIKIT_LEARN),
}


def write_quickstart(folder, name):
    """Returns an experiment that runs it. An untrained model scores 0.5, and a trained one 1."""
    dependencies, model = QUICKSTARTS[name]
    (folder / "app").mkdir(parents=True)
    (folder / "app" / "pyproject.toml").write_text(PROJECT.format(dependencies))
    (folder / "app" / "bars.py").write_text(CODE.replace("MODEL", model).replace("PORT", str(free_port())))
    shutil.copy(stand_in_hub.__file__, folder / "app")
    (folder / "bars.toml").write_text(EXPERIMENT)
    return folder / "bars.toml"
