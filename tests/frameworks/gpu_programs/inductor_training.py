"""inductor_training.py MODE: training steps of a transformer's layer, under torch.compile."""

import sys

import settings
import torch

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True).cuda()
x, y = torch.randn(2, 8, 32, 64, device="cuda")
loss_of = torch.compile(lambda: (layer(x) - y * settings.SCALE).square().mean(), mode=sys.argv[1])
optimiser = torch.optim.SGD(layer.parameters(), 0.1)
for _ in range(4):
    optimiser.zero_grad()
    loss = loss_of()
    loss.backward()
    optimiser.step()
    print(loss.item())
