from framework.server.cli import main

main(prog_name="framework")
