"""The interface of the readers behind `trocar init`, and the parts that several of them use."""
