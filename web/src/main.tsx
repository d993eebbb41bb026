import { render } from "preact";
import { App } from "./shell/App";
import { applyTheme } from "./shell/theme";
import { watchArrivals } from "./sign-in/flows";
import "./styles/index.css";

applyTheme();
watchArrivals();
render(<App />, document.getElementById("app") as HTMLElement);
