from stream_ctr.cli.app import main

main()
