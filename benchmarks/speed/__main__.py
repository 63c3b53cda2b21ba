from benchmarks.speed.race import main

main()
