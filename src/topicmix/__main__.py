from topicmix.cli.main import main

main()
