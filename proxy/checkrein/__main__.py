from checkrein.cli import main

main(prog_name="checkrein")
