"""Gives back what it is sent, reversed."""

from pymesos import Executor, MesosExecutorDriver, decode_data, encode_data


class Reverser(Executor):
    def launchTask(self, driver, task):
        self.task = task
        driver.sendStatusUpdate({"task_id": task.task_id, "state": "TASK_RUNNING"})

    def frameworkMessage(self, driver, message):
        message = decode_data(message)
        if message == b"FINISH":
            data = encode_data(decode_data(self.task.data)[::-1])
            driver.sendStatusUpdate({"task_id": self.task.task_id, "state": "TASK_FINISHED", "data": data})
        elif message == b"QUIT":
            driver.stop()
        else:
            driver.sendFrameworkMessage(encode_data(message[::-1]))


MesosExecutorDriver(Reverser(), use_addict=True).run()
