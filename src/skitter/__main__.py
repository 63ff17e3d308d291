from skitter.cli import main

main()
