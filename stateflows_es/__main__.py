from stateflows_es.cli.main import main

main()
