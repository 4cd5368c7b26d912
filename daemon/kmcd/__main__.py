from kmcd.cli import main

main()
