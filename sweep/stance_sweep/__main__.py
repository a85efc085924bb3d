from stance_sweep.cli import main

main()
