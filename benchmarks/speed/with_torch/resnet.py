"""ResNet-18 as a module, in the "channels last" layout."""

import torch
from torch import nn
from torch.nn import functional

from benchmarks.speed.workloads import resnet


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.units, self.head = nn.ModuleDict(), nn.Linear(512, resnet.CLASSES)
        for name, kernel, stride in resnet.kernels():
            size, _, i, o = kernel.shape
            conv = nn.Conv2d(i, o, size, stride, size // 2, bias=False)
            conv.weight.data.copy_(torch.from_numpy(kernel).permute(3, 2, 0, 1))
            self.units[name] = nn.Sequential(conv, nn.BatchNorm2d(o))
        kernel, bias = map(torch.from_numpy, resnet.head())
        self.head.load_state_dict({"weight": kernel.T, "bias": bias})
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.to(memory_format=torch.channels_last)

    def forward(self, images):
        x = images.permute(0, 3, 1, 2)
        x = resnet.features(x, lambda name, x: self.units[name](x), torch.relu_, self.pool)
        return self.head(x.mean((2, 3)))


def train(work, mode):
    model, (images, labels) = ResNet(), map(torch.from_numpy, work.data())
    optimizer = torch.optim.SGD(model.parameters(), resnet.RATE, resnet.MOMENTUM, fused=True)

    def run():
        optimizer.zero_grad()
        (loss := functional.cross_entropy(model(images), labels.long())).backward()
        optimizer.step()
        return loss.item()

    return run


def infer(work, mode):
    model, images = ResNet().eval(), torch.from_numpy(work.data()[0])

    @torch.inference_mode()
    def run():
        return model(images).numpy()

    return run, run
