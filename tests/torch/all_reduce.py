"""Sums 1 to 4 across a gang of four. Rank 2 crashes in the first attempt, once everybody has the sum."""

import os

import torch
import torch.distributed as dist

attempt = os.environ["APPORTION_TASK_ID"].rsplit(".", 1)[1].partition("-")[2] or "1"
dist.init_process_group("gloo", init_method="env://")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print(f"attempt {attempt}: {total.item()}", flush=True)
dist.barrier()
if attempt == "1" and dist.get_rank() == 2:
    os.abort()
dist.barrier()
dist.destroy_process_group()
