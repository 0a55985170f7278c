from coarsenrank.cli import main

main()
