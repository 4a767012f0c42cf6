from deepvfa.cli.main import main

main()
