from torch import distributed
from train import main

distributed.init_process_group("gloo")
distributed.barrier()
main(show=distributed.get_rank() == 0)
