from torch import distributed
from train import main


def show(line):
    distributed.barrier()
    if distributed.get_rank() == 0:
        print(line)


distributed.init_process_group("gloo")
main(show)
