sparloom_folder(passes)
