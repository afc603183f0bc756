"""One network, trained by several processes. Run it with `mpiexec -n 2 python data_parallel.py`."""

import tinygrad_gd as tg
from tinygrad_gd import distributed, nn
from tinygrad_gd.nn.parallel import DistributedDataParallel
from tinygrad_gd.utils.data import DataLoader, DistributedSampler, TensorDataset

distributed.init_process_group("mpi")

tg.manual_seed(0)  # Every rank makes the same data, and the sampler gives each its share.
X = tg.randn(20_000, 10)
data = TensorDataset(X, (X[:, :1] * X[:, 1:2] > 0).float())
loader = DataLoader(data, batch_size=64, sampler=DistributedSampler(data))

model = DistributedDataParallel(nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 1)))
optimizer = tg.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
history = tg.fit(model, nn.BCEWithLogitsLoss(), optimizer, loader, epochs=5)

if distributed.get_rank() == 0:
    accuracy = ((model(X) > 0) == data.tensors[1]).float().mean()
    print(f"{distributed.get_world_size()} ranks, {history.backend}: {accuracy:.1%} correct")
distributed.destroy_process_group()
