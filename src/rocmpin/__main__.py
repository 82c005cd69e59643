from rocmpin.cli import run

run()
