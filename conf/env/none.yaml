name: none   # for learning only from data; data=FILE implies it unless an environment is named
