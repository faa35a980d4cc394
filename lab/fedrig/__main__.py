from fedrig.cli import main

main()
