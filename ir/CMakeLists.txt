sparloom_folder(ir)
