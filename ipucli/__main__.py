from ipucli.commands.main import main

main()
