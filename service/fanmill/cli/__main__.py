from fanmill.cli import main

main(prog_name="fanmill")
