from trocar.cli import main

main(prog_name="trocar")
