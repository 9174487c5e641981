from scale_tsne._run.shell.app import main

if __name__ == "__main__":  # worker processes import this module again
    main()
