"""An encoder and a loss as a user would write them."""

import torch


class Encoder(torch.nn.Module):
    def __init__(self, feature_dim, width):
        super().__init__()
        self.output_dim, self.linear = width, torch.nn.Linear(feature_dim, width)

    def forward(self, features):
        return self.linear(features).relu()


class Loss(torch.nn.Module):
    """It gives NaN from `nan_from` of the way through training."""

    def __init__(self, dim, speakers, nan_from=2.0):
        super().__init__()
        self.linear, self.nan_from = torch.nn.Linear(dim, speakers), nan_from

    def forward(self, outputs, labels, progress):
        logits = self.linear(outputs) * (torch.nan if progress >= self.nan_from else 1)
        return torch.nn.functional.cross_entropy(logits, labels), (logits.argmax(dim=1) == labels).float().mean()
